/* Loading and storing a pack's moments, where those are in blocks. The threads that share a block
 * first agree on the base of v or of its maximum. An m of 8bit.h gets its base in the same
 * exchange. One of linear.h needs v as it is stored, and so a second. */
#ifndef GPU_KERNELS_BLOCKS_CUH
#define GPU_KERNELS_BLOCKS_CUH

#include "gpu/kernels/codes.cuh"
#include "gpu/kernels/kernels.cuh"

namespace gpu::f32::finite {

constexpr int MOST_PACK_ELEMENTS = vendor::WORD_BYTES / 2, MOST_PAIRS = MOST_PACK_ELEMENTS / 2;

/* The moments of two elements, until their block's bases are known. A layout reads only some. */
struct pending_pair {
    words deciding[MOMENT2 + 1]; /* the dithered halves whose largest exponent decides a base */
    words octaves;               /* v's, dithered for whole octaves */
    pair m, v;
    struct noise noise[2];
};

SHARED bool has_linear_moment1(struct layout layout) {
    return is_coded_with_next(layout, MOMENT1);
}

LANEWISE words held_base(const struct buffers *held, int moment) {
    return read_at<words>(held->of[bases_of(moment)], 0);
}

struct loaded_pair {
    pair values;
    words halves; /* the same in bf16, if they are the unit of another moment */
};

LANEWISE loaded_pair from_halves(words halves) {
    return {widened(halves), halves};
}

/* For any format. `unit` has the halves of the next moment. */
LANEWISE loaded_pair load_coded_pair(const struct buffers *held, int moment, int i,
                                     struct layout layout, words unit) {
    const int format = format_of(layout, moment);
    const char *codes = held->of[moment];
    if (!has_bases(format))
        return {load_moment_pair(held, moment, i, layout), 0};
    const words base = held_base(held, moment);
    if (format == OPTIM_FORMAT_8BIT)
        return from_halves(decoded_8bit(codes, i, moment, base));
    if (moment == MOMENT1)
        return {decoded_linear(codes, i, format_bits(format), base, unit), 0};
    if (format == OPTIM_FORMAT_4BIT)
        return from_halves(decoded_4bit(codes, i, base));
    if (moment == MOMENT2_MAX)
        return from_halves(decoded_maxima(codes, i, base));
    const pair v = decoded_fractions(codes, i, unit);
    return {v, narrowed(v)};
}

/* An old maximum needs no dithering, since it is the middle of its level. */
LANEWISE pending_pair pending_of(pair m, pair v, words old_maxima, const struct noise noise[2],
                                 struct layout layout) {
    pending_pair x = {{}, dithered_halves(v, MOMENT2, noise, 23), m, v, {noise[0], noise[1]}};
    if (layout.moment1 == OPTIM_FORMAT_8BIT)
        x.deciding[MOMENT1] = dithered_halves(m, MOMENT1, noise, LEVEL_SHIFT);
    if (layout.moment2 == OPTIM_FORMAT_8BIT)
        x.deciding[MOMENT2] = dithered_halves(v, MOMENT2, noise, LEVEL_SHIFT);
    else if (layout.moment2 == OPTIM_FORMAT_4BIT)
        x.deciding[MOMENT2] = dithered_halves(v, MOMENT2, noise, HALF_OCTAVE_SHIFT);
    else if (layout.moment2 == OPTIM_FORMAT_8BIT_AMSGRAD)
        x.deciding[MOMENT2] = larger_halves(old_maxima, dithered_halves(v, MOMENT2, noise, 16));
    return x;
}

/* The largest of a pack's deciding halves: m's in the low half, and v's in the high. */
LANEWISE words highest_halves(const pending_pair *x, struct layout layout) {
    words of_m = 0, of_v = 0;
    UNROLLED
    for (int k = 0; k < pack_elements(layout) / 2; k++) {
        if (layout.moment1 == OPTIM_FORMAT_8BIT)
            of_m = larger_halves(of_m, sizes_of(x[k].deciding[MOMENT1], MOMENT1));
        if (has_bases(layout.moment2))
            of_v = larger_halves(of_v, x[k].deciding[MOMENT2]);
    }
    if (has_linear_moment1(layout))
        return larger_halves(of_v, of_v << 16);
    return larger_halves(pick_bytes(of_m, of_v, 0x5410), high_halves(of_m, of_v));
}

/* The two bases that those need, as bf16 values. */
LANEWISE words bases_under(words highest, struct layout layout) {
    const words of_v = layout.moment2 == OPTIM_FORMAT_4BIT           ? (words)REACH_4BIT
                       : layout.moment2 == OPTIM_FORMAT_8BIT_AMSGRAD ? (words)MAXIMUM_REACH
                                                                     : (words)MOMENT2_REACH;
    const words reach = (of_v << 16 | MOMENT1_REACH) * OCTAVE;
    return larger_halves(cut_to(OCTAVE, highest), reach) - reach;
}

/* The functions below store the codes of pairs 2k and 2k + 1, which `x` points to. */

LANEWISE void store_8bit_codes(const struct buffers *held, int moment, int k, const pending_pair *x,
                               words bases) {
    const words base = pick_bytes(bases, 0, moment == MOMENT1 ? 0x1010 : 0x3232);
    const words first = x[0].deciding[moment], second = x[1].deciding[moment];
    const words codes =
        high_bytes(encoded_8bit(first, moment, base), encoded_8bit(second, moment, base));
    const words signs = moment == MOMENT1 ? high_bytes(first, second) & 0x80808080U : 0;
    write_at(held->of[moment], k, codes | signs);
}

/* With any maximum. It leaves m in roots of the stored v. */
LANEWISE void store_moment2_codes(const struct buffers *held, int k, struct layout layout,
                                  pending_pair *x, words base) {
    const bool is_4bit = layout.moment2 == OPTIM_FORMAT_4BIT;
    encoded levels[2];
    UNROLLED
    for (int j = 0; j < 2; j++) {
        const words halves = x[j].deciding[MOMENT2];
        levels[j] = is_4bit ? encoded_4bit(halves, x[j].octaves, base)
                            : encoded_levels(halves, layout.amsgrad ? MAXIMUM_LEVEL : LEVEL, base);
    }
    if (is_4bit)
        write_at(held->of[MOMENT2], k, four_nibbles(levels[0].codes, levels[1].codes, HALF_OCTAVE));
    else
        write_at(held->of[layout.amsgrad ? MOMENT2_MAX : MOMENT2], k,
                 high_bytes(levels[0].codes, levels[1].codes));
    if (layout.amsgrad)
        write_at(held->of[MOMENT2], k,
                 high_bytes(encoded_fractions(x[0].v, levels[0].stored, x[0].noise),
                            encoded_fractions(x[1].v, levels[1].stored, x[1].noise)));
    UNROLLED
    for (int j = 0; j < 2; j++)
        x[j].m = pair_in_roots(
            x[j].m, layout.amsgrad ? narrowed(decoded_fractions(held->of[MOMENT2], 4 * k + 2 * j,
                                                                levels[j].stored))
                                   : levels[j].stored);
}

/* What base_4bit and base_8bit_linear find for a pack's m, which is in roots by now: the bits of
 * the least scale, which only need cutting. */
LANEWISE words least_scale(const pending_pair *x, struct layout layout) {
    words scale = bits_of(scale_of(0));
    float largest = 0;
    UNROLLED
    for (int i = 0; i < pack_elements(layout); i++) {
        const float roots = x[i / 2].m.of[i % 2];
        const words away_from_zero = x[i / 2].noise[i % 2].moment1 ^ (0 - (bits_of(roots) >> 31));
        const words own =
            dithered(bits_of(fabsf(roots) * SCALE_FOR_4BIT), away_from_zero, LEVEL_SHIFT);
        if (layout.moment1 == OPTIM_FORMAT_4BIT)
            scale = own > scale ? own : scale;
        else
            largest = fmaxf(largest, fabsf(roots));
    }
    return layout.moment1 == OPTIM_FORMAT_4BIT
               ? scale
               : larger_halves(scale, bits_of(largest * SCALE_FOR_8BIT) + (OCTAVE << 16));
}

/* Returns false from the highest bases on, which may not reach every m. */
LANEWISE bool store_linear_moment1(const struct buffers *held, struct layout layout,
                                   const pending_pair *x, unsigned lanes) {
    const int bits = format_bits(layout.moment1), fours = pack_elements(layout) / 4;
    const words scale =
        largest_halves(least_scale(x, layout), BLOCK_ELEMENTS / pack_elements(layout), lanes) &
        -(is_half_byte(bits) ? LEVEL : OCTAVE) << 16;
    const float factor = twice_per_step(from_bits(scale), bits);
    words codes[MOST_PACK_ELEMENTS / 4] = {};
    UNROLLED
    for (int k = 0; k < fours; k++) {
        words raised[4];
        UNROLLED
        for (int i = 0; i < 4; i++) {
            const pending_pair &own = x[2 * k + i / 2];
            raised[i] = raised_code(own.m.of[i % 2] * factor, own.noise[i % 2].moment1);
        }
        codes[k] = encoded_linear(raised, bits);
    }
    write_at(held->of[MOMENT1], 0, is_half_byte(bits) ? high_bytes(codes[0], codes[1]) : codes[0]);
    write_at(held->of[MOMENT1], 1, codes[1]);
    write_at(held->of[MOMENT1_BASES], 0, (scale >> LEVEL_SHIFT) - LOWEST_SCALE);
    return scale < bits_of(scale_of(0xf8U));
}

/* Returns false if the block has to be done again in the full arithmetic, and then does so in all
 * the threads that share it. All of the warp's `lanes` must call it. */
LANEWISE bool store_blocks(const struct buffers *held, struct layout layout, pending_pair *x,
                           bool is_finite, unsigned lanes) {
    const bool has_knee = layout.moment2 == OPTIM_FORMAT_8BIT_AMSGRAD;
    if (has_knee)
        is_finite &= held_base(held, MOMENT2) < KNEE_BASE;
    const words failed = UINT32_MAX;
    const words highest = largest_halves(is_finite ? highest_halves(x, layout) : failed,
                                         BLOCK_ELEMENTS / pack_elements(layout), lanes);
    const words bases = bases_under(highest, layout), base_of_v = (bases >> 16) / OCTAVE;
    UNROLLED
    for (int k = 0; k < pack_elements(layout) / 4; k++) {
        pending_pair *pairs = &x[int64_t{2} * k];
        if (layout.moment1 == OPTIM_FORMAT_8BIT)
            store_8bit_codes(held, MOMENT1, k, pairs, bases);
        if (layout.moment2 == OPTIM_FORMAT_8BIT && !has_linear_moment1(layout))
            store_8bit_codes(held, MOMENT2, k, pairs, bases);
        else if (has_bases(layout.moment2))
            store_moment2_codes(held, k, layout, pairs, base_of_v);
    }
    if (layout.moment1 == OPTIM_FORMAT_8BIT)
        write_at(held->of[MOMENT1_BASES], 0, (uint8_t)(bases / OCTAVE));
    if (has_bases(layout.moment2))
        write_at(held->of[MOMENT2_BASES], 0, (uint8_t)base_of_v);
    const bool is_in_reach =
        !has_linear_moment1(layout) || store_linear_moment1(held, layout, x, lanes);
    /* The top bit is also the sign of a v of -0, which the root lets by. */
    return is_in_reach && highest < (has_knee ? MAXIMUM_KNEE : 0x80000000U);
}

} // namespace gpu::f32::finite

#endif
