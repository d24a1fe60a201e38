/* Each number format as a load and a store around the rule in f32. docs/formats.md defines them.
 *
 * Included after fused/rule.h, so it has no guard. The target also defines
 * lane_indices, bits_of, from_bits, unless_nan, smaller_words, larger_halves,
 * rounded_to_f16, and a load and a store for each of u8, u16, high_u16 and f16, and
 * store_u8_halves. `i` is an element's index. */

/* A random fraction of 2^32 in each lane, for each thing that is rounded. */
struct noise {
    words weights, moment1, moment2;
};

LANEWISE struct noise no_noise(void) {
    const struct noise noise = {splat_word(NOISE_FOR_NEAREST), splat_word(NOISE_FOR_NEAREST),
                                splat_word(NOISE_FOR_NEAREST)};
    return noise;
}

/* The first half of the hash, for element i + offset in each lane. It is linear in the element. */
LANEWISE words spread_at(const struct buffers *at, int64_t i, words offsets,
                         const struct rule *rule) {
    const uint32_t position = (uint32_t)(at->noise_position + (uint64_t)i) + rule->noise_offset;
    return offsets * PHASE_SPREAD + position * PHASE_SPREAD;
}

LANEWISE words phase_of(words spread) {
    return (spread ^ spread >> 15) * PHASE_MIX;
}

LANEWISE struct noise noise_at(const struct buffers *at, int64_t i, const struct rule *rule) {
    const words phase = phase_of(spread_at(at, i, lane_indices(), rule));
    const struct noise noise = {phase + rule->weight_drift, phase + rule->moment1_drift,
                                phase + rule->moment2_drift};
    return noise;
}

#define PLAIN_NAN 0x7fc00000U

/* The bits, with any NaN made one that a carry from below cannot turn into a number. */
LANEWISE words roundable_bits(reals x) {
    return bits_of(unless_nan(x, from_bits(splat_word(PLAIN_NAN))));
}

/* The same in one instruction, for a value without a sign. */
LANEWISE words roundable_size(reals x) {
    return smaller_words(bits_of(x), splat_word(PLAIN_NAN));
}

/* Adds noise below the lowest `dropped` bits. Cutting those off then rounds up with the right odds,
 * and leaves a number that needs no rounding as it is. */
LANEWISE words dithered(words bits, words noise, int dropped) {
    return bits + (noise >> (32 - dropped));
}

/* -- Weights and gradients. */

/* To nearest, ties to even. */
LANEWISE words nearest_bf16(reals x) {
    const words bits = roundable_bits(x);
    return (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
}

LANEWISE reals load_as(int dtype, const char *buffer, int64_t i) {
    if (dtype == OPTIM_BF16)
        return from_bits(load_high_u16(buffer, i));
    return dtype == OPTIM_F16 ? load_f16(buffer, i) : load_reals(buffer, i);
}

LANEWISE void store_as(int dtype, char *buffer, int64_t i, reals x) {
    if (dtype == OPTIM_BF16)
        store_u16(buffer, i, nearest_bf16(x));
    else if (dtype == OPTIM_F16)
        store_f16(buffer, i, x);
    else
        store_reals(buffer, i, x);
}

LANEWISE void store_zeros(int dtype, char *buffer, int64_t i) {
    if (dtype_bytes(dtype) == 2)
        store_u16(buffer, i, splat_word(0));
    else
        store_reals(buffer, i, splat(0));
}

/* A master that no longer rounds to its weight is stale: the caller has overwritten the weight. */
LANEWISE reals with_master(reals weights, reals master, struct layout layout) {
    if (has_stochastic_weights(layout)) /* less than a step apart, on either side */
        return choose(bits_of(master) - bits_of(weights) + 0xffffU <= 0x1fffeU, master, weights);
    const words shown =
        layout.weights == OPTIM_F16 ? bits_of(rounded_to_f16(master)) : nearest_bf16(master) << 16;
    return choose(shown == bits_of(weights), master, weights);
}

/* `remainder` is a signed 16-bit number. One left from before the caller overwrote the weight is
 * within half a step of it, unless it makes a NaN of a zero or an infinity. */
LANEWISE reals with_remainder(reals weights, words remainder) {
    const reals joined = from_bits((bits_of(weights) | (remainder ^ 0x8000U)) - 0x8000U);
    return unless_nan(joined, weights);
}

LANEWISE reals load_weights(const struct buffers *at, int64_t i, struct layout layout) {
    const reals weights = load_as(layout.weights, at->of[WEIGHTS], i);
    if (has_f32_master(layout))
        return with_master(weights, load_reals(at->of[MASTER], i), layout);
    if (layout.master == OPTIM_MASTER_SPLIT16)
        return with_remainder(weights, load_u16(at->of[MASTER], i));
    if (layout.master == OPTIM_MASTER_SPLIT8)
        return with_remainder(weights, load_u8(at->of[MASTER], i) << 8);
    return weights;
}

LANEWISE void store_weights(const struct buffers *at, int64_t i, struct layout layout, reals x,
                            const struct noise *noise) {
    if (has_stochastic_weights(layout)) {
        store_high_u16(at->of[WEIGHTS], i, dithered(roundable_bits(x), noise->weights, 16));
    } else if (layout.master == OPTIM_MASTER_SPLIT16) {
        const words bits = roundable_bits(x);
        store_high_u16(at->of[WEIGHTS], i, bits + 0x8000U);
        store_u16(at->of[MASTER], i, bits & 0xffffU);
    } else if (layout.master == OPTIM_MASTER_SPLIT8) {
        const words bits = dithered(roundable_bits(x), noise->weights, 8);
        store_high_u16(at->of[WEIGHTS], i, bits + 0x8000U);
        store_u8(at->of[MASTER], i, bits >> 8 & 0xffU);
    } else {
        store_as(layout.weights, at->of[WEIGHTS], i, x);
    }
    if (has_f32_master(layout))
        store_reals(at->of[MASTER], i, x);
}

/* -- Moments.
 *
 * An 8-bit moment is a float cut to three bits of fraction: a "level", eight to an octave. Its code
 * is the level less that of the block's base octave. The grid never moves, so only what falls below
 * a block's reach is changed by its neighbours. */

enum { LEVEL_SHIFT = 20 };

/* The 8-bit moments of some lanes, until their block's base is known. */
struct levels {
    words both; /* of |m| in the low half, and of v in the high */
    words sign; /* of m, in bit 7 */
};

LANEWISE reals load_code(const struct buffers *at, int moment, int64_t i) {
    const uint32_t base = ((const uint8_t *)at->of[bases_of(moment)])[(uint64_t)i / BLOCK_ELEMENTS];
    const words code = load_u8(at->of[moment], i);
    const words size = moment == MOMENT1 ? code & 0x7fU : code;
    const words sign = moment == MOMENT1 ? code << 24 & 0x80000000U : splat_word(0);
    return choose(size == 0U, splat(0), from_bits(((size << LEVEL_SHIFT) + (base << 23)) | sign));
}

LANEWISE reals load_moment(const struct buffers *at, int moment, int64_t i, struct layout layout) {
    const int format = format_of(layout, moment);
    if (format == OPTIM_FORMAT_NONE)
        return splat(0);
    if (format == OPTIM_FORMAT_8BIT)
        return load_code(at, moment, i);
    return load_as(format == OPTIM_FORMAT_BF16 ? OPTIM_BF16 : OPTIM_F32, at->of[moment], i);
}

/* An Inf or a NaN would hold its block's base out of the others' reach for good, so an 8-bit moment
 * starts afresh in its place. */
LANEWISE reals zero_unless_finite(reals x, reals judged) {
    return choose(magnitude(judged) <= splat(FLT_MAX), x, splat(0));
}

/* An m that outlived its v would drive the weight at full speed for hundreds of steps. */
LANEWISE reals moment1_to_store(struct values x, struct layout layout) {
    return has_blocks(layout) ? zero_unless_finite(x.m, x.v) : x.m;
}

/* v and its maximum take the same noise, so that the maximum is always a value that v has had. */
LANEWISE void store_moment(const struct buffers *at, int moment, int64_t i, struct layout layout,
                           reals x, const struct noise *noise, struct levels *levels) {
    const int format = format_of(layout, moment);
    const words mine = moment == MOMENT1 ? noise->moment1 : noise->moment2;
    if (format == OPTIM_FORMAT_8BIT)
        x = zero_unless_finite(x, x);
    if (format == OPTIM_FORMAT_FULL) {
        store_reals(at->of[moment], i, x);
    } else if (format == OPTIM_FORMAT_BF16) {
        const words bits = moment == MOMENT1 ? roundable_bits(x) : roundable_size(x);
        store_high_u16(at->of[moment], i, dithered(bits, mine, 16));
    } else if (format == OPTIM_FORMAT_8BIT && moment == MOMENT1) {
        levels->both |= dithered(bits_of(magnitude(x)), mine, LEVEL_SHIFT) >> LEVEL_SHIFT;
        levels->sign = bits_of(x) >> 24;
    } else if (format == OPTIM_FORMAT_8BIT) {
        levels->both |=
            dithered(bits_of(magnitude(x)), mine, LEVEL_SHIFT) >> (LEVEL_SHIFT - 16) & 0x07ff0000U;
    }
}

/* The levels of a block's two bases, from the larger_halves of all its levels. */
LANEWISE words bases_for(words highest) {
    const words reach = splat_word(MOMENT2_REACH * 8U << 16 | MOMENT1_REACH * 8U);
    return larger_halves(highest & 0x07f807f8U, reach) - reach;
}

LANEWISE void store_bases(const struct buffers *at, int64_t i, struct layout layout,
                          uint32_t bases) {
    if (layout.moment1 == OPTIM_FORMAT_8BIT)
        ((uint8_t *)at->of[MOMENT1_BASES])[(uint64_t)i / BLOCK_ELEMENTS] = (uint8_t)(bases >> 3);
    if (layout.moment2 == OPTIM_FORMAT_8BIT)
        ((uint8_t *)at->of[MOMENT2_BASES])[(uint64_t)i / BLOCK_ELEMENTS] = (uint8_t)(bases >> 19);
}

/* Below the base, m becomes zero, and a v that is not zero takes the lowest code: both can only
 * shorten a step. */
LANEWISE void store_codes(const struct buffers *at, int64_t i, struct layout layout,
                          struct levels levels, uint32_t bases) {
    const words lowest = (smaller_words(levels.both, splat_word(0x10000U)) & 0x10000U) + bases;
    const words codes = (larger_halves(levels.both, lowest) - bases) | (levels.sign & 0x80U);
    if (layout.moment1 == OPTIM_FORMAT_8BIT && layout.moment2 == OPTIM_FORMAT_8BIT)
        store_u8_halves(at->of[MOMENT1], at->of[MOMENT2], i, codes);
    else if (layout.moment1 == OPTIM_FORMAT_8BIT)
        store_u8(at->of[MOMENT1], i, codes);
    else
        store_u8(at->of[MOMENT2], i, codes >> 16);
    if ((uint64_t)i % BLOCK_ELEMENTS == 0)
        store_bases(at, i, layout, bases);
}
