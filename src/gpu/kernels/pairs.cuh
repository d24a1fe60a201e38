/* The narrow formats of fused/formats, two elements to a register. Taken one at a time, their
 * shifts and masks would cost more than the rule does. The tests hold these to those, bit for bit.
 *
 * Each works on buffers in registers, and on elements i and i + 1 for an even i. */
#ifndef GPU_KERNELS_PAIRS_CUH
#define GPU_KERNELS_PAIRS_CUH

#include "gpu/kernels/finite.cuh"

namespace gpu::f32::finite {

using vendor::pick_bytes;

constexpr words BOTH_HALVES = 0x10001U;

struct pair {
    float of[2];
};

LANEWISE pair widened(words halves) {
    return {{from_bits(halves << 16), from_bits(halves & 0xffff0000U)}};
}

LANEWISE words high_halves(words first, words second) {
    return pick_bytes(first, second, 0x7632);
}

LANEWISE pair load_pair_as(int dtype, const char *buffer, int i) {
    if (dtype == OPTIM_BF16)
        return widened(read_at<words>(buffer, i / 2));
    return {{load_as(dtype, buffer, i), load_as(dtype, buffer, i + 1)}};
}

/* -- Weights. */

/* A split master's remainder, with its sign extended and in its place. */
LANEWISE words remainder_of(const struct buffers *held, int i, struct layout layout) {
    if (layout.master == OPTIM_MASTER_SPLIT16)
        return pick_bytes(read_at<words>(held->of[MASTER], i / 2), 0, i % 2 ? 0xbb32 : 0x9910);
    return pick_bytes(read_at<words>(held->of[MASTER], i / 4), 0, 0x8804 + 0x1110 * (words)(i % 4));
}

LANEWISE pair load_weight_pair(const struct buffers *held, int i, struct layout layout) {
    pair p = load_pair_as(layout.weights, held->of[WEIGHTS], i);
    UNROLLED
    for (int k = 0; k < 2; k++) {
        if (has_f32_master(layout))
            p.of[k] = with_master(p.of[k], load_reals(held->of[MASTER], i + k), layout.weights,
                                  has_stochastic_weights(layout));
        else if (has_split_master(layout))
            p.of[k] = from_bits(bits_of(p.of[k]) + remainder_of(held, i + k, layout));
    }
    return p;
}

LANEWISE void store_weight_pair(const struct buffers *held, int i, struct layout layout, pair p,
                                const struct noise noise[2]) {
    words bits[2];
    UNROLLED
    for (int k = 0; k < 2; k++) {
        bits[k] = bits_of(p.of[k]);
        if (has_stochastic_weights(layout) || layout.master == OPTIM_MASTER_SPLIT8)
            bits[k] = dithered(bits[k], noise[k].weights, has_split_master(layout) ? 8 : 16);
        if (has_f32_master(layout))
            store_reals(held->of[MASTER], i + k, p.of[k]);
        if (layout.weights != OPTIM_BF16)
            store_as(layout.weights, held->of[WEIGHTS], i + k, p.of[k]);
    }
    if (has_stochastic_weights(layout))
        write_at(held->of[WEIGHTS], i / 2, high_halves(bits[0], bits[1]));
    else if (has_split_master(layout))
        write_at(held->of[WEIGHTS], i / 2, high_halves(bits[0] + 0x8000U, bits[1] + 0x8000U));
    else if (layout.weights == OPTIM_BF16)
        write_at(held->of[WEIGHTS], i / 2, vendor::to_bf16_halves(p.of[0], p.of[1]));

    if (layout.master == OPTIM_MASTER_SPLIT16)
        write_at(held->of[MASTER], i / 2, pick_bytes(bits[0], bits[1], 0x5410));
    else if (layout.master == OPTIM_MASTER_SPLIT8)
        write_at(held->of[MASTER], i / 2, (uint16_t)pick_bytes(bits[0], bits[1], 0x51));
}

/* -- Moments. A level fits the high half of a float, so a decoded 8-bit moment is a bf16, and so is
 * one that is about to be encoded. */

/* One level, and one octave, in a bf16. */
constexpr words LEVEL = 1U << (LEVEL_SHIFT - 16), OCTAVE = 8 * LEVEL;

LANEWISE words decoded_halves(const struct buffers *held, int moment, int i) {
    const words codes = read_at<words>(held->of[moment], i / 4);
    const words base = read_at<words>(held->of[bases_of(moment)], 0);
    words size = pick_bytes(codes, 0, i % 4 ? 0x4342 : 0x4140), sign = 0;
    if (moment == MOMENT1) {
        const words extended = pick_bytes(codes, 0, i % 4 ? 0xb3a2 : 0x9180);
        size = extended & 0x7fU * BOTH_HALVES;
        sign = extended & 0x8000U * BOTH_HALVES;
    }
    const words unless_zero = pick_bytes(size + 0x7fffU * BOTH_HALVES, 0, 0xbb99);
    return (vendor::multiply_add(size, LEVEL, base * (OCTAVE * BOTH_HALVES)) | sign) & unless_zero;
}

LANEWISE pair load_moment_pair(const struct buffers *held, int moment, int i,
                               struct layout layout) {
    const int format = format_of(layout, moment);
    if (format == OPTIM_FORMAT_NONE)
        return {};
    if (format == OPTIM_FORMAT_8BIT)
        return widened(decoded_halves(held, moment, i));
    return load_pair_as(format == OPTIM_FORMAT_BF16 ? OPTIM_BF16 : OPTIM_F32, held->of[moment], i);
}

/* An 8-bit moment is not stored but returned, as two halves that only need cutting to levels. */
LANEWISE words store_moment_pair(const struct buffers *held, int moment, int i,
                                 struct layout layout, pair x, const struct noise noise[2]) {
    const int format = format_of(layout, moment);
    words bits[2];
    UNROLLED
    for (int k = 0; k < 2; k++) {
        if (format == OPTIM_FORMAT_FULL)
            store_reals(held->of[moment], i + k, x.of[k]);
        bits[k] =
            dithered(bits_of(x.of[k]), moment == MOMENT1 ? noise[k].moment1 : noise[k].moment2,
                     format == OPTIM_FORMAT_8BIT ? LEVEL_SHIFT : 16);
    }
    words halves = high_halves(bits[0], bits[1]);
    if (format == OPTIM_FORMAT_BF16 && moment == MOMENT2 && !layout.amsgrad) /* roundable_size */
        halves = vendor::smaller_halves(halves, (PLAIN_NAN >> 16) * BOTH_HALVES);
    if (format == OPTIM_FORMAT_BF16)
        write_at(held->of[moment], i / 2, halves);
    return halves;
}

LANEWISE words sizes_of(words halves, int moment) {
    return moment == MOMENT1 ? halves & 0x7fffU * BOTH_HALVES : halves;
}

/* The larger of m's two halves in the low half, and that of v's in the high. */
LANEWISE words larger_of_each(words of_moment1, words of_moment2) {
    return larger_halves(pick_bytes(of_moment1, of_moment2, 0x5410),
                         high_halves(of_moment1, of_moment2));
}

/* Each code is in the high byte of its half, without a sign. `bases` is from bases_for. */
LANEWISE words encoded_halves(words halves, words bases, int moment) {
    const words base = pick_bytes(bases * LEVEL, 0, moment == MOMENT1 ? 0x1010 : 0x3232);
    const words lowest =
        moment == MOMENT1 ? base : base + vendor::smaller_halves(halves, LEVEL * BOTH_HALVES);
    const words to_high_byte = 256 / LEVEL;
    return vendor::multiply_add(larger_halves(sizes_of(halves, moment), lowest), to_high_byte,
                                base * -to_high_byte);
}

LANEWISE words four_codes(const words halves[2], words bases, int moment) {
    const words high_bytes = 0x7531;
    const words codes = pick_bytes(encoded_halves(halves[0], bases, moment),
                                   encoded_halves(halves[1], bases, moment), high_bytes);
    const words signs = pick_bytes(halves[0], halves[1], high_bytes) & 0x80808080U;
    return moment == MOMENT1 ? codes | signs : codes;
}

} // namespace gpu::f32::finite

#endif
