/* v and its maximum in a byte each. The maximum of a coarse v would be biased, but v matters only
 * when it is near the maximum. So v is a fixed-point number under the maximum's power of two, where
 * it is as fine as bf16. The maximum only rises, so a coarse level does for it: four to an octave.
 *
 * A part of fused/formats/lanes.h, so it has no guard. */

enum { MAXIMUM_SHIFT = 21, MAXIMUM_REACH = 63 };

/* One spike holds its block's base up for good. So from 2^28 on, where only spikes are, there is
 * one level to an octave, which leaves the block's reach to the other elements. */
#define MAXIMUM_KNEE 0x4d800000U
/* Under 2^127, so that v's span is finite. */
#define LARGEST_MAXIMUM 0x7effffffU

/* It is rounded as v will be in its own octave, so that the level holds the stored v. */
LANEWISE words maximum_level(struct coding c) {
    const words bits = smaller_words(dithered(bits_of(magnitude(c.value)), c.noise, 16),
                                     splat_word(LARGEST_MAXIMUM));
    return smaller_words(bits, (bits >> 2) + MAXIMUM_KNEE / 4 * 3) >> MAXIMUM_SHIFT;
}

/* The power of two above the maximum. v is a fraction of it, in 256ths. */
LANEWISE words span_of(reals maximum) {
    return smaller_words(bits_of(maximum) & 0x7f800000U,
                         splat_word(LARGEST_MAXIMUM & 0x7f800000U)) +
           0x00800000U;
}

/* The maximum is the middle of its level. */
LANEWISE reals load_8bit_amsgrad(struct coding c) {
    if (c.moment == MOMENT2)
        return sub(from_bits(span_of(c.unit) | c.code << 15), from_bits(span_of(c.unit)));
    const words level = smaller_words(c.code + (c.base << 2), splat_word(718));
    const words middle = level << MAXIMUM_SHIFT | 1U << (MAXIMUM_SHIFT - 1);
    const words beyond_knee = middle - smaller_words(middle, splat_word(MAXIMUM_KNEE));
    return choose(c.code == 0U, splat(0), from_bits(middle + 3U * beyond_knee));
}

LANEWISE words base_8bit_amsgrad(struct coding c) {
    return larger_halves(maximum_level(c) >> 2, splat_word(MAXIMUM_REACH)) -
           (unsigned)MAXIMUM_REACH;
}

/* What is above zero stays so. If AMSGrad is then switched off, steps can only be too short. */
LANEWISE words store_8bit_amsgrad(struct coding c) {
    if (c.moment == MOMENT2_MAX) {
        const words level = maximum_level(c), base = c.base << 2;
        return larger_halves(level, base + smaller_words(level, splat_word(1))) - base;
    }
    const reals size = flushed(magnitude(c.value));
    const words span = span_of(c.unit);
    const words code = dithered(bits_of(add(size, from_bits(span))) - span, c.noise, 15) >> 15;
    return larger_halves(smaller_words(code, splat_word(255)),
                         smaller_words(bits_of(size), splat_word(1)));
}
