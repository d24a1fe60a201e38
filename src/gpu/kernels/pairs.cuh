/* The narrow formats of fused/formats, two elements to a register. Taken one at a time, their
 * shifts and masks would cost more than the rule does. The tests hold these to those, bit for bit.
 *
 * Each works on buffers in registers, and on elements i and i + 1 for an even i. */
#ifndef GPU_KERNELS_PAIRS_CUH
#define GPU_KERNELS_PAIRS_CUH

#include "gpu/kernels/finite.cuh"

namespace gpu::f32::finite {

using vendor::multiply_add;
using vendor::pick_bytes;
using vendor::smaller_halves;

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

LANEWISE words narrowed(pair x) {
    return high_halves(bits_of(x.of[0]), bits_of(x.of[1]));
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

/* -- Moments. Those in blocks are left to blocks.cuh. */

LANEWISE pair load_moment_pair(const struct buffers *held, int moment, int i,
                               struct layout layout) {
    const int format = format_of(layout, moment);
    if (format == OPTIM_FORMAT_NONE)
        return {};
    return load_pair_as(format == OPTIM_FORMAT_BF16 ? OPTIM_BF16 : OPTIM_F32, held->of[moment], i);
}

/* Two bf16 values that only need cutting, at the bit that `dropped` gives in a float. */
LANEWISE words dithered_halves(pair x, int moment, const struct noise noise[2], int dropped) {
    words bits[2];
    UNROLLED
    for (int k = 0; k < 2; k++)
        bits[k] = dithered(bits_of(x.of[k]),
                           moment == MOMENT1 ? noise[k].moment1 : noise[k].moment2, dropped);
    return high_halves(bits[0], bits[1]);
}

LANEWISE void store_moment_pair(const struct buffers *held, int moment, int i, struct layout layout,
                                pair x, const struct noise noise[2]) {
    const int format = format_of(layout, moment);
    UNROLLED
    for (int k = 0; k < 2; k++)
        if (format == OPTIM_FORMAT_FULL)
            store_reals(held->of[moment], i + k, x.of[k]);
    if (format != OPTIM_FORMAT_BF16)
        return;
    words halves = dithered_halves(x, moment, noise, 16);
    if (moment == MOMENT2 && !layout.amsgrad) /* roundable_size */
        halves = smaller_halves(halves, (PLAIN_NAN >> 16) * BOTH_HALVES);
    write_at(held->of[moment], i / 2, halves);
}

} // namespace gpu::f32::finite

#endif
