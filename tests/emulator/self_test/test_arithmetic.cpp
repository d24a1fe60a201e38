/* The built-in functions that compute. */
#include <cuda_fp16.h>
#include <emulator_controls.h>
#include <float.h>
#include <gpu/vendor/instructions.cuh>

#include "harness.h"

static int rounded(float x) {
    return __half_as_ushort(__float2half_rn(x));
}

static float widened(int bits) {
    return __half2float(__ushort_as_half((unsigned short)bits));
}

Test(emulator_arithmetic, halves_round_to_nearest_even) {
    EXPECT(widened(1) == 0x1p-24F && widened(0x3c00) == 1 && widened(0xfbff) == -65504);
    for (int bits = 0; bits < 0x7c00; bits++) {
        const float above = bits == 0x7bff ? 65536 : widened(bits + 1);
        const float tie = (widened(bits) + above) / 2;
        EXPECT(rounded(widened(bits)) == bits && rounded(-widened(bits)) == (bits | 0x8000));
        EXPECT(rounded(tie) == bits + bits % 2);
        EXPECT(rounded(nextafterf(tie, 0)) == bits && rounded(nextafterf(tie, above)) == bits + 1);
    }
    EXPECT(isinf(widened(0x7c00)) && isnan(widened(rounded(NAN))));
}

Test(emulator_arithmetic, the_three_ways_to_flush_differ_just_under_the_smallest_normal) {
    for (int flush = 0; flush < EMULATOR_FLUSHES; flush++) {
        emulator_set_flush((emulator_flush)flush);
        EXPECT((vendor::flushing_mul(1 - FLT_EPSILON, FLT_MIN * (1 + FLT_EPSILON)) == 0) ==
               (flush == EMULATOR_FLUSHES_BEFORE_ROUNDING));
        EXPECT((vendor::flushing_mul(1 - FLT_EPSILON / 2, FLT_MIN) == 0) ==
               (flush != EMULATOR_FLUSHES_AFTER_SUBNORMAL_ROUNDING));
    }
}

Test(emulator_arithmetic, bytes_and_their_signs_are_picked) {
    EXPECT(vendor::pick_bytes(0x83027100, 0x07060504, 0x9b73) == 0x00ff0783);
    EXPECT(vendor::to_bf16_halves(1 + 0x1p-8F, -1 - 0x3p-8F) == 0xbf823f80);
}

Test(emulator_arithmetic, atomics_return_the_old_value) {
    unsigned narrow = 1;
    unsigned long long wide = 1ULL << 40;
    EXPECT(atomicInc(&narrow, 2) == 1);
    EXPECT(atomicInc(&narrow, 2) == 2 && narrow == 0);
    EXPECT(atomicAdd(&narrow, 5) == 0 && atomicOr(&narrow, 3) == 5 && narrow == 7);
    EXPECT(atomicMax(&wide, 9) == 1ULL << 40 && atomicMin(&wide, 9) == 1ULL << 40 && wide == 9);
}
