/* The codes of the formats in blocks, two elements to a register, as in pairs.cuh.
 *
 * A level fits the high half of a float. So a decoded level is a bf16, and so is one that is about
 * to be encoded. */
#ifndef GPU_KERNELS_CODES_CUH
#define GPU_KERNELS_CODES_CUH

#include "gpu/kernels/pairs.cuh"

namespace gpu::f32::finite {

/* In a bf16: a level of each format, and an octave. */
constexpr words LEVEL = 1U << (LEVEL_SHIFT - 16), MAXIMUM_LEVEL = 1U << (MAXIMUM_SHIFT - 16),
                HALF_OCTAVE = 1U << (HALF_OCTAVE_SHIFT - 16), OCTAVE = 2 * HALF_OCTAVE;

/* Both halves, cut to whole steps. */
LANEWISE words cut_to(words step, words halves) {
    return halves & (0x8000U - step) * BOTH_HALVES;
}

/* -- Codes, to and from their bytes. */

/* Those of elements i and i + 1, one in each half. */
LANEWISE words bytes_as_halves(const char *codes, int i) {
    return pick_bytes(read_at<words>(codes, i / 4), 0, i % 4 ? 0x4342 : 0x4140);
}

/* Those of the even elements or of the odd ones, one in each byte. */
LANEWISE words nibbles_as_bytes(words codes, int parity) {
    return codes >> 4 * parity & 0x0f0f0f0fU;
}

/* Of four elements, from two pairs that have each code in the high byte of its half. */
LANEWISE words high_bytes(words first, words second) {
    return pick_bytes(first, second, 0x7531);
}

/* Of four elements, from two pairs that have nothing but each code times `step`. */
LANEWISE uint16_t four_nibbles(words first, words second, words step) {
    const words spread = multiply_add(second, 256 / step, first / step);
    return (uint16_t)(spread + (spread >> 12));
}

/* -- 8bit.h. */

LANEWISE words decoded_8bit(const char *codes, int i, int moment, words base) {
    words size = bytes_as_halves(codes, i), sign = 0;
    if (moment == MOMENT1) {
        const words extended = pick_bytes(read_at<words>(codes, i / 4), 0, i % 4 ? 0xb3a2 : 0x9180);
        size = extended & 0x7fU * BOTH_HALVES;
        sign = extended & 0x8000U * BOTH_HALVES;
    }
    const words unless_zero = pick_bytes(size + 0x7fffU * BOTH_HALVES, 0, 0xbb99);
    return (multiply_add(size, LEVEL, base * (OCTAVE * BOTH_HALVES)) | sign) & unless_zero;
}

LANEWISE words sizes_of(words halves, int moment) {
    return moment == MOMENT1 ? halves & 0x7fffU * BOTH_HALVES : halves;
}

/* Each code is in the high byte of its half, without a sign. `base` is its bf16, in both halves. */
LANEWISE words encoded_8bit(words halves, int moment, words base) {
    const words lowest =
        moment == MOMENT1 ? base : base + smaller_halves(halves, LEVEL * BOTH_HALVES);
    const words to_high_byte = 256 / LEVEL;
    return multiply_add(larger_halves(sizes_of(halves, moment), lowest), to_high_byte,
                        base * -to_high_byte);
}

/* -- Levels without a sign, whose stored values are wanted as the unit of another moment. */

struct encoded {
    words codes;  /* as the function says */
    words stored; /* two bf16 values, of which only the exponents are exact */
};

/* For a v of 8bit.h or a maximum, whose levels are `step` apart. Each code is in the high byte of
 * its half. */
LANEWISE encoded encoded_levels(words halves, words step, words base) {
    const words levels = cut_to(step, halves);
    const words unless_zero = smaller_halves(levels, step * BOTH_HALVES);
    const words base_level = base * (OCTAVE / step);
    const words stored = larger_halves(levels, unless_zero * (base_level + 1));
    return {multiply_add(unless_zero, base_level * -(256 / step), stored * (256 / step)), stored};
}

/* -- 8bit_amsgrad.h, below its knee. */

/* Under this base, no code reaches the knee. */
constexpr words KNEE_BASE = (MAXIMUM_KNEE >> 23) - MAXIMUM_REACH;

LANEWISE words decoded_maxima(const char *codes, int i, words base) {
    const words code = bytes_as_halves(codes, i);
    return multiply_add(smaller_halves(code, BOTH_HALVES), base * OCTAVE + MAXIMUM_LEVEL / 2,
                        code * MAXIMUM_LEVEL);
}

/* At 65536, a float's first byte counts in 128ths. */
LANEWISE pair decoded_fractions(const char *codes, int i, words maxima) {
    const float offset = 65536;
    pair v = widened(cut_to(OCTAVE, maxima));
    UNROLLED
    for (int k = 0; k < 2; k++) {
        const words code =
            pick_bytes(bits_of(offset), read_at<words>(codes, i / 4), 0x3214 + (words)(i % 4 + k));
        v.of[k] = exact_mul(from_bits(code) - offset, v.of[k]);
    }
    return v;
}

/* Each code is in the high byte of its half. */
LANEWISE words encoded_fractions(pair v, words maxima, const struct noise noise[2]) {
    const pair two_over_span = widened(0x7f00U * BOTH_HALVES - cut_to(OCTAVE, maxima));
    words bits[2];
    UNROLLED
    for (int k = 0; k < 2; k++)
        bits[k] = dithered(bits_of(fmaf(v.of[k], two_over_span.of[k], 2)), noise[k].moment2, 15);
    const words codes = pick_bytes(bits[0], bits[1], 0x6521); /* in units of an octave */
    const words unless_zero = smaller_halves(narrowed(v), OCTAVE * BOTH_HALVES);
    return 2 * larger_halves(smaller_halves(codes, 255 * OCTAVE * BOTH_HALVES), unless_zero);
}

/* -- The v of 4bit.h. */

LANEWISE words decoded_4bit(const char *codes, int i, words base) {
    const words all = read_at<words>(codes, 0);
    const words code = pick_bytes(nibbles_as_bytes(all, 0), nibbles_as_bytes(all, 1),
                                  0x8480 + 0x0101 * (words)(i / 2));
    const words half_octaves = code + smaller_halves(code, LAST_COARSE_CODE * BOTH_HALVES);
    return multiply_add(smaller_halves(code, BOTH_HALVES), base * OCTAVE,
                        half_octaves * HALF_OCTAVE);
}

/* From halves that are dithered for half octaves and for whole ones. Each code is in units of
 * HALF_OCTAVE. */
LANEWISE encoded encoded_4bit(words fine, words coarse, words base) {
    const words step = HALF_OCTAVE * BOTH_HALVES, last_coarse = LAST_COARSE_CODE * step;
    const words half_octaves = cut_to(HALF_OCTAVE, fine);
    const words unless_zero = smaller_halves(half_octaves, step);
    const words knee = multiply_add(base, 2 * step, last_coarse);
    const words octaves = cut_to(OCTAVE, coarse) / 2 + multiply_add(base, step, last_coarse);
    const words codes =
        larger_halves(larger_halves(half_octaves, octaves), knee + unless_zero) - knee;
    return {codes, multiply_add(unless_zero, 2 * base, codes + smaller_halves(codes, last_coarse))};
}

/* -- linear.h. No product here is subnormal unless it is too small to count, so none is flushed. */

LANEWISE pair rough_roots(words halves) {
    return widened(cut_to(OCTAVE, halves) / 2 + (bits_of(rough_root(0)) >> 16) * BOTH_HALVES);
}

/* What in_roots multiplies by, 1.5 over the root, is the root of v with its exponent inverted. */
LANEWISE pair pair_in_roots(pair m, words v) {
    const pair factors = rough_roots(~v);
    return {{m.of[0] * factors.of[0], m.of[1] * factors.of[1]}};
}

/* At 32768, a float's second byte counts in ones. */
LANEWISE pair decoded_linear(const char *codes, int i, int bits, words base, words v) {
    const float offset = 32768, scale = scale_of(base), zero = offset + (float)(1 << (bits - 1));
    const words raised = is_half_byte(bits) ? read_at<words>(codes, 0) ^ 0x88888888U
                                            : read_at<words>(codes, i / 4) ^ 0x80808080U;
    pair m = rough_roots(v);
    UNROLLED
    for (int k = 0; k < 2; k++) {
        const words bytes = is_half_byte(bits) ? nibbles_as_bytes(raised, k) : raised;
        const words byte = (words)(is_half_byte(bits) ? i / 2 : (i + k) % 4);
        const float code = from_bits(pick_bytes(bits_of(offset), bytes, 0x3240 + 0x10 * byte));
        m.of[k] *= fmaf(code, scale, -zero * scale);
    }
    return m;
}

/* Twice what store_linear multiplies by. A scale has so few bits that one refinement rounds the
 * quotient correctly, and that of 8-bit codes is a power of two. */
LANEWISE float twice_per_step(float scale, int bits) {
    const float twice = 4.0F / 3;
    if (!is_half_byte(bits))
        return from_bits(bits_of(twice) + bits_of(1) - bits_of(scale));
    const float reciprocal = vendor::approximate_reciprocal(scale), rough = twice * reciprocal;
    return fmaf(fmaf(-scale, rough, twice), reciprocal, rough);
}

/* From twice the steps of an m that its scale can reach. The result has the code plus 128 from bit
 * 15 up, and a clear bit above that, into which it may have carried. */
LANEWISE words raised_code(float twice_steps, words noise) {
    return dithered(bits_of(twice_steps + 768), noise, 15);
}

/* Each code is from bit 7 of its half up, and has a fraction below. */
LANEWISE words clamped_codes(words first, words second, int bits) {
    const words largest = (1U << (bits - 1)) - 1, one = BOTH_HALVES << 7;
    const words codes = pick_bytes(first, second, 0x6521);
    return smaller_halves(larger_halves(codes, (128 - largest) * one), (128 + largest) * one);
}

/* From the raised codes of four elements. Two bytes of nibbles are the high ones of the halves. */
LANEWISE words encoded_linear(const words raised[4], int bits) {
    if (!is_half_byte(bits))
        return high_bytes(2 * clamped_codes(raised[0], raised[1], bits),
                          2 * clamped_codes(raised[2], raised[3], bits)) ^
               0x80808080U;
    const words even = clamped_codes(raised[0], raised[2], bits),
                odd = clamped_codes(raised[1], raised[3], bits) << 4;
    const words of_even = 15 * BOTH_HALVES << 7;
    return 2 * ((even & of_even) | (odd & ~of_even));
}

} // namespace gpu::f32::finite

#endif
