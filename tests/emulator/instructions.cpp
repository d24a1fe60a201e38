/* Single instructions, from their descriptions in NVIDIA's PTX manual. */
#include "emulator_instructions.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "emulator_controls.h"

static long setting(const char *name) noexcept {
    const char *text = getenv(name);
    return text ? strtol(text, nullptr, 10) : 0;
}

static emulator_flush flush = (emulator_flush)setting("EMULATOR_FLUSH");
static const long side_of_estimates = setting("EMULATOR_ESTIMATES");

void emulator_set_flush(emulator_flush new_flush) {
    flush = new_flush;
}

namespace vendor {

static float flushed(float x) {
    return fabsf(x) < FLT_MIN ? copysignf(0, x) : x;
}

static double exact_product(float a, float b) {
    return (double)flushed(a) * (double)flushed(b);
}

float flushing_add(float a, float b) {
    return flushed(flushed(a) + flushed(b));
}

float flushing_mul(float a, float b) {
    const double exact = exact_product(a, b);
    double judged = (double)(float)exact;
    if (flush == EMULATOR_FLUSHES_BEFORE_ROUNDING)
        judged = exact;
    else if (flush == EMULATOR_FLUSHES_AFTER_FULL_ROUNDING)
        judged = (double)(float)(4 * exact) / 4;
    return fabs(judged) < (double)FLT_MIN ? copysignf(0, (float)exact) : (float)exact;
}

/* All three ways to flush agree on this one. */
float flushing_mul_toward_zero(float a, float b) {
    const double exact = exact_product(a, b);
    const float nearest = (float)exact;
    const uint32_t is_beyond = fabs((double)nearest) > fabs(exact);
    return flushed(__builtin_bit_cast(float, __builtin_bit_cast(uint32_t, nearest) - is_beyond));
}

static float estimate(double exact, double largest_error) {
    float value = (float)exact;
    while (side_of_estimates != 0 && isnormal(value)) {
        const float further = nextafterf(value, side_of_estimates > 0 ? INFINITY : -INFINITY);
        if (!(fabs((double)further - exact) < largest_error))
            break;
        value = further;
    }
    return flushed(value);
}

/* Within one unit in the last place. */
float approximate_reciprocal(float x) {
    const double exact = 1 / (double)flushed(x);
    const uint64_t exponent = __builtin_bit_cast(uint64_t, exact) & uint64_t{0x7ff} << 52;
    return estimate(exact, __builtin_bit_cast(double, exponent) * 0x1p-23);
}

float approximate_reciprocal_root(float x) {
    const double exact = 1 / sqrt((double)flushed(x));
    return estimate(exact, exact * exp2(-22.9));
}

uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    const uint64_t bytes = uint64_t{high} << 32 | low;
    uint32_t picked = 0;
    for (int place = 0; place < 32; place += 8, selector >>= 4) {
        const uint32_t byte = bytes >> 8 * (selector & 7) & 0xff;
        picked |= (selector & 8 ? (byte >> 7) * 0xff : byte) << place;
    }
    return picked;
}

static uint32_t to_bf16(float x) {
    if (isnan(x))
        return 0x7fff;
    const int unit = (fabsf(x) < FLT_MIN || isinf(x) ? FLT_MIN_EXP - 1 : ilogbf(x)) - 7;
    const float rounded = ldexpf(nearbyintf(ldexpf(x, -unit)), unit);
    uint32_t bits;
    memcpy(&bits, &rounded, sizeof bits);
    return bits >> 16;
}

uint32_t to_bf16_halves(float first, float second) {
    return to_bf16(second) << 16 | to_bf16(first);
}

} // namespace vendor
