/* A sum of gradients in 8 bits has the codes of an 8-bit m. But it keeps an Inf or a NaN, for the
 * step to find. That costs the other values of its block, and lasts only until the next sum.
 *
 * A part of fused/formats/lanes.h, so it has no guard. */

LANEWISE reals coded_grad_from(words code, words base) {
    const struct coding c = {MOMENT1, splat(0), splat_word(0), code, base, splat(0)};
    return load_8bit(c);
}

LANEWISE reals load_coded_grad(const char *codes, const uint8_t *bases, int64_t i) {
    return coded_grad_from(load_u8(codes, i), splat_word(bases[(uint64_t)i / BLOCK_ELEMENTS]));
}

/* spread_at for a pass. */
LANEWISE words spread_of_sum(uint32_t noise_position, int64_t i, words offsets) {
    return (offsets + (noise_position + (uint32_t)i)) * PHASE_SPREAD;
}

/* A value that waits for its block's base. */
struct rounded_grad {
    words bits, level;
};

/* A GPU's magnitude of a NaN may be another NaN. */
LANEWISE struct rounded_grad rounded_grad_of(reals x, words noise) {
    const words bits = roundable_bits(x), size = roundable_size(magnitude(from_bits(bits)));
    const struct rounded_grad rounded = {bits, dithered(size, noise, LEVEL_SHIFT) >> LEVEL_SHIFT};
    return rounded;
}
