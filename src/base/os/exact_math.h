/* <math.h>, with the same bits on every system. MinGW's sqrt and ldexp run on the x87 unit, which
 * rounds a root twice, and has a rounding mode of its own that stays the caller's. */
#ifndef BASE_OS_EXACT_MATH_H
#define BASE_OS_EXACT_MATH_H

#include <math.h>

#if defined(__MINGW32__) && defined(__x86_64__)

#include <emmintrin.h>
#include <stdint.h>
#include <string.h>

static inline double sse_sqrt(double x) {
    return _mm_cvtsd_f64(_mm_sqrt_pd(_mm_set_sd(x)));
}

static inline double normal_power_of_two(int64_t exponent) {
    const uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    return power;
}

/* The first product is exact, so a subnormal result is rounded once. */
static inline double sse_ldexp(double x, int exponent) {
    const int64_t out_of_range = 1100;
    int own = 0;
    const double fraction = frexp(x, &own);
    int64_t total = (int64_t)own + exponent;
    if (total > out_of_range || total < -out_of_range)
        total = total > 0 ? out_of_range : -out_of_range;
    return fraction * normal_power_of_two(total / 2) * normal_power_of_two(total - total / 2);
}

#define sqrt(x) sse_sqrt(x)
#define ldexp(x, exponent) sse_ldexp(x, exponent)

#endif

#endif
