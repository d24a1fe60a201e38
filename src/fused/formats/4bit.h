/* Moments in four bits. m has the even levels of linear.h, from -7 to 7. v has 15 levels from its
 * block's base up: the top ones two to an octave, where most elements are, and the others one, so
 * that they reach further.
 *
 * A part of fused/formats/lanes.h, so it has no guard. */

/* v's code 1 is an octave above the base, and code 15 is REACH_4BIT above it. */
enum { HALF_OCTAVE_SHIFT = 22, LAST_COARSE_CODE = 6, REACH_4BIT = (15 + LAST_COARSE_CODE) / 2 };

LANEWISE reals load_4bit(struct coding c) {
    if (c.moment == MOMENT1)
        return load_linear(c, 4);
    const words half_octaves = c.code + smaller_words(c.code, splat_word(LAST_COARSE_CODE));
    return choose(c.code == 0U, splat(0),
                  from_bits((half_octaves << HALF_OCTAVE_SHIFT) + (c.base << 23)));
}

LANEWISE words rounded_level(struct coding c, int shift) {
    return dithered(bits_of(magnitude(c.value)), c.noise, shift) >> shift;
}

/* From an m in roots to the scale at which its code is 7. */
#define SCALE_FOR_4BIT (1 / (1.5F * 7))

/* The largest m is rounded to seven times a scale, with the noise that its code will take. So it
 * always gets a code of 7 or -7, no level is wasted, and storing what was loaded changes nothing.
 */
LANEWISE words base_4bit(struct coding c) {
    if (c.moment == MOMENT1) {
        const words away_from_zero = c.noise ^ (splat_word(0) - (bits_of(c.value) >> 31));
        const words scale = bits_of(mul(magnitude(in_roots(c)), splat(SCALE_FOR_4BIT)));
        return base_for_scale(dithered(scale, away_from_zero, LEVEL_SHIFT) >> LEVEL_SHIFT);
    }
    const words reach = splat_word(REACH_4BIT);
    return larger_halves(rounded_level(c, HALF_OCTAVE_SHIFT) >> 1, reach) - reach;
}

/* Of v's two roundings, the one that suits its height gives the larger code. A v that is not zero
 * takes at least the lowest, which can only shorten a step. */
LANEWISE words store_4bit(struct coding c) {
    if (c.moment == MOMENT1)
        return store_linear(c, 4);
    const words half_octaves = rounded_level(c, HALF_OCTAVE_SHIFT);
    const words knee = (c.base << 1) + (unsigned)LAST_COARSE_CODE;
    const words lowest = c.base + smaller_words(half_octaves, splat_word(1));
    return larger_halves(larger_halves(half_octaves, knee) - knee,
                         larger_halves(rounded_level(c, 23), lowest) - c.base);
}
