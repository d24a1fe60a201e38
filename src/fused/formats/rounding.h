/* What the formats' loads and stores are given, and how they round.
 *
 * A part of fused/formats/lanes.h, so it has no guard. */

/* A random fraction of 2^32 in each lane, for each thing that is rounded. */
struct noise {
    words weights, moment1, moment2;
};

/* One moment of some elements. A format's three functions each read what they need of it:
 *
 *     load    the value, from `code`, `base` and `unit`
 *     base    the least base, up to 255, that `value` needs; a block gets its elements' largest
 *     store   the code, from `value`, `noise`, `base` and `unit`
 *
 * Zeros are fresh state, so a code of 0 under a base of 0 must load as 0. */
struct coding {
    int moment;  /* MOMENT1, MOMENT2 or MOMENT2_MAX */
    reals value; /* always finite if the format has blocks */
    words noise;
    words code;
    words base; /* 0 unless the format has BASES */
    reals unit; /* for a RELATIVE format: the next moment as it is stored, or 0 if there is none */
};

/* What a master's load and store are given: element `i` of the weights and of their master. */
struct weights_at {
    int dtype;
    char *weights, *master;
    int64_t i;
};

LANEWISE words no_base(struct coding c) {
    (void)c;
    return splat_word(0);
}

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
