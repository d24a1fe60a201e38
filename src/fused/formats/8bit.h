/* An 8-bit moment is a float cut to three bits of fraction: a "level", eight to an octave. Its code
 * is the level less that of the block's base octave. The grid never moves, so only what falls below
 * a block's reach is changed by its neighbours.
 *
 * A part of fused/formats/lanes.h, so it has no guard. */

enum { LEVEL_SHIFT = 20 };

/* How many octaves lie between a block's base and its largest value. */
enum { MOMENT1_REACH = 15, MOMENT2_REACH = 31 };

LANEWISE reals load_8bit(struct coding c) {
    const words size = c.moment == MOMENT1 ? c.code & 0x7fU : c.code;
    const words sign = c.moment == MOMENT1 ? c.code << 24 & 0x80000000U : splat_word(0);
    return choose(size == 0U, splat(0), from_bits(((size << LEVEL_SHIFT) + (c.base << 23)) | sign));
}

LANEWISE words level_of(struct coding c) {
    return dithered(bits_of(magnitude(c.value)), c.noise, LEVEL_SHIFT) >> LEVEL_SHIFT;
}

LANEWISE words base_for_level(words level, uint32_t reach) {
    return larger_halves(level >> 3, splat_word(reach)) - reach;
}

LANEWISE words base_8bit(struct coding c) {
    return base_for_level(level_of(c), c.moment == MOMENT1 ? MOMENT1_REACH : MOMENT2_REACH);
}

LANEWISE words signed_code(words level, words base, words bits) {
    return (larger_halves(level, base << 3) - (base << 3)) | (bits >> 24 & 0x80U);
}

/* Below the base, m becomes zero, and a v that is not zero takes the lowest code: both can only
 * shorten a step. */
LANEWISE words store_8bit(struct coding c) {
    const words level = level_of(c), base = c.base << 3;
    if (c.moment == MOMENT1)
        return signed_code(level, c.base, bits_of(c.value));
    const words unless_zero = (level + 0x7ffU) >> 11;
    return larger_halves(level, base + unless_zero) - base;
}
