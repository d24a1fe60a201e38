/* Half precision, by arithmetic, so that it shares no bit tricks with the library. */
#ifndef EMULATOR_CUDA_FP16_H
#define EMULATOR_CUDA_FP16_H

#include <math.h>

struct __half {
    unsigned short bits;
};

inline __half __ushort_as_half(unsigned short bits) {
    return {bits};
}

inline unsigned short __half_as_ushort(__half x) {
    return x.bits;
}

inline float __half2float(__half x) {
    const int exponent = x.bits >> 10 & 31, fraction = x.bits & 1023;
    float size = fraction ? NAN : INFINITY;
    if (exponent == 0)
        size = ldexpf((float)fraction, -24);
    else if (exponent < 31)
        size = ldexpf((float)(1024 + fraction), exponent - 25);
    return x.bits >> 15 ? -size : size;
}

inline __half __float2half_rn(float x) {
    if (isnan(x))
        return {0x7fff}; /* CUDA keeps neither the sign nor the payload */
    const float size = fabsf(x);
    int bits = 0x7c00;
    if (size < 65520) {
        const int exponent = size < 0x1p-14F ? -14 : ilogbf(size);
        /* The leading 1, and any carry from rounding, add to the exponent field. */
        bits = ((exponent + 14) << 10) + (int)nearbyintf(ldexpf(size, 10 - exponent));
    }
    return {(unsigned short)(signbit(x) ? bits | 0x8000 : bits)};
}

#endif
