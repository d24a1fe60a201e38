/* Single instructions, from their descriptions in NVIDIA's PTX manual. */
#include "gpu/instructions.cuh"

#include <float.h>

#include "emulator_controls.h"

static emulator_flush flush = EMULATOR_FLUSHES_BEFORE_ROUNDING;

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
    return flushed(fabs((double)nearest) > fabs(exact) ? nextafterf(nearest, 0) : nearest);
}

float approximate_reciprocal(float x) {
    return flushed(1 / flushed(x));
}

float approximate_reciprocal_root(float x) {
    return (float)(1 / sqrt((double)flushed(x)));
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
