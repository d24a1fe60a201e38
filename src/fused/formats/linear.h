/* An m on even levels, as a signed code times its block's scale times a rough root of the stored v.
 * It is m over that root that moves a weight, so small elements keep their precision beside large
 * ones. The 8-bit form is here, and 4bit.h has the other.
 *
 * A part of fused/formats/lanes.h, so it has no guard. */

/* A base of 0 is a scale of 2^-24, and there are eight to an octave. */
enum { LOWEST_SCALE = (127 - 24) * 8 };

LANEWISE reals scale_of(words base) {
    return from_bits((base + (unsigned)LOWEST_SCALE) << LEVEL_SHIFT);
}

/* A power of two, or 1.5 times one. */
LANEWISE reals rough_root(reals v) {
    return from_bits(((bits_of(magnitude(v)) >> 1) + 0x1fc00000U) & 0x7fc00000U);
}

/* m over the rough root, times 1.5. For such a root, the subtraction gives exactly 1.5 over it. */
LANEWISE reals in_roots(struct coding c) {
    return mul(c.value, from_bits(0x7f400000U - bits_of(rough_root(c.unit))));
}

/* `bits` is the code's width, and the largest code is one less than half of its range. */

LANEWISE reals load_linear(struct coding c, int bits) {
    const uint32_t half = 1U << (bits - 1);
    const reals code = sub(from_bits(c.code ^ (0x4b000000U | half)), splat(0x1p23F + (float)half));
    return exact_mul(exact_mul(code, scale_of(c.base)), rough_root(c.unit));
}

LANEWISE words base_for_scale(words level) {
    const words lowest = splat_word(LOWEST_SCALE);
    return smaller_words(larger_halves(level, lowest) - lowest, splat_word(255));
}

LANEWISE words store_linear(struct coding c, int bits) {
    const float largest = (float)((1 << (bits - 1)) - 1);
    const reals steps = mul(in_roots(c), divide(splat(2.0F / 3), scale_of(c.base)));
    const reals within =
        smaller_or_second(larger_or_second(steps, splat(-largest)), splat(largest));
    /* From 256 to 512, a float has 15 bits of fraction. */
    return ((dithered(bits_of(add(within, splat(384))), c.noise, 15) >> 15) - 128U) &
           ((1U << bits) - 1);
}

LANEWISE reals load_8bit_linear(struct coding c) {
    return load_linear(c, 8);
}

/* The scale is a power of two, so that storing what was loaded changes no value. For the same
 * reason, this is a little under 1 / (1.5 * 127). */
#define SCALE_FOR_8BIT 0.00524934F

LANEWISE words base_8bit_linear(struct coding c) {
    const words least = bits_of(mul(magnitude(in_roots(c)), splat(SCALE_FOR_8BIT)));
    return base_for_scale(((least >> 23) + 1U) << 3) & 0xf8U;
}

LANEWISE words store_8bit_linear(struct coding c) {
    return store_linear(c, 8);
}
