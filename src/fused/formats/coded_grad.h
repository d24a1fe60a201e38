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

/* For base_8bit and store_8bit. */
LANEWISE struct coding coding_of_grad(reals x, words noise) {
    const struct coding c = {
        MOMENT1, from_bits(roundable_bits(x)), noise, splat_word(0), splat_word(0), splat(0)};
    return c;
}
