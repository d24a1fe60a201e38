#include "support/numbers.h"

#include <math.h>

size_t width_of(optim_dtype dtype) {
    if (dtype == OPTIM_F16 || dtype == OPTIM_BF16)
        return 2;
    return dtype == OPTIM_F64 ? 8 : 4;
}

int lowest_exponent(optim_dtype dtype) {
    if (dtype == OPTIM_F16)
        return -14;
    return dtype == OPTIM_F64 ? -1022 : -126;
}

static int fraction_bits(optim_dtype dtype) {
    return dtype == OPTIM_F16 ? 10 : 7;
}

static uint16_t encode_narrow(optim_dtype dtype, double value) {
    const int fraction = fraction_bits(dtype), lowest = lowest_exponent(dtype);
    const long infinity = 0x7fffL >> fraction << fraction;
    long code = isnan(value) ? infinity + (1L << (fraction - 1)) : infinity;
    if (isfinite(value)) {
        const int exponent = fabs(value) < ldexp(1, lowest) ? lowest : ilogb(value);
        code = ((long)(exponent - lowest) << fraction) +
               lrint(ldexp(fabs(value), fraction - exponent));
        code = code > infinity ? infinity : code;
    }
    return (uint16_t)(code | (signbit(value) ? 0x8000 : 0));
}

static double decode_narrow(optim_dtype dtype, uint16_t code) {
    const int fraction = fraction_bits(dtype);
    const int field = (code & 0x7fff) >> fraction, digits = code & ((1 << fraction) - 1);
    double size = digits ? (double)NAN : (double)INFINITY;
    if (field != 0x7fff >> fraction)
        size = ldexp(digits + (field ? 1 << fraction : 0),
                     lowest_exponent(dtype) + (field ? field - 1 : 0) - fraction);
    return code & 0x8000 ? -size : size;
}

void encode(optim_dtype dtype, void *raw, int64_t i, double value) {
    if (dtype == OPTIM_F64)
        ((double *)raw)[i] = value;
    else if (dtype == OPTIM_F32)
        ((float *)raw)[i] = (float)value;
    else
        ((uint16_t *)raw)[i] = encode_narrow(dtype, value);
}

double decode(optim_dtype dtype, const void *raw, int64_t i) {
    if (dtype == OPTIM_F64)
        return ((const double *)raw)[i];
    return dtype == OPTIM_F32 ? (double)((const float *)raw)[i]
                              : decode_narrow(dtype, ((const uint16_t *)raw)[i]);
}

double rounded_to(optim_dtype dtype, double value) {
    if (width_of(dtype) == 2)
        return decode_narrow(dtype, encode_narrow(dtype, value));
    return dtype == OPTIM_F32 ? (double)(float)value : value;
}

double decode_split(uint16_t weight, int remainder) {
    const union {
        uint32_t bits;
        float value;
    } joined = {.bits = (uint32_t)(weight * INT64_C(65536) + remainder)};
    return (double)joined.value;
}
