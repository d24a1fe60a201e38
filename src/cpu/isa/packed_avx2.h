/* The primitives of cpu/loops/packed.h for AVX2, whose line is one block. It has no guard. */

/* In each word, the low halves of the line's two words, or their high halves. */
LANEWISE halves low_halves(struct line x) {
    return (halves)_mm256_blend_epi16((__m256i)x.of[0], (__m256i)(x.of[1] << 16), 0xaa);
}

LANEWISE halves high_halves(struct line x) {
    return (halves)_mm256_blend_epi16((__m256i)(x.of[0] >> 16), (__m256i)x.of[1], 0xaa);
}

/* Two vectors of consecutive elements as a line. in_order is the way back. */
LANEWISE struct line parted(reals first, reals second) {
    const __m256 a = _mm256_insertf128_ps(first, _mm256_castps256_ps128(second), 1),
                 b = _mm256_permute2f128_ps(first, second, 0x31);
    return (struct line){
        {(words)_mm256_shuffle_ps(a, b, 0x88), (words)_mm256_shuffle_ps(a, b, 0xdd)}};
}

LANEWISE struct line in_order(struct line x) {
    const __m256 a = _mm256_unpacklo_ps((__m256)x.of[0], (__m256)x.of[1]),
                 b = _mm256_unpackhi_ps((__m256)x.of[0], (__m256)x.of[1]);
    return (struct line){{(words)_mm256_insertf128_ps(a, _mm256_castps256_ps128(b), 1),
                          (words)_mm256_permute2f128_ps(a, b, 0x31)}};
}

LANEWISE bool has_nan(struct line x) {
    return _mm256_movemask_ps(_mm256_cmp_ps((__m256)x.of[0], (__m256)x.of[1], _CMP_UNORD_Q));
}

LANEWISE halves smaller_halves(halves a, halves b) {
    return (halves)_mm256_min_epu16((__m256i)a, (__m256i)b);
}

/* (a + b + 1) / 2, without overflow. */
LANEWISE halves mean_halves(halves a, halves b) {
    return (halves)_mm256_avg_epu16((__m256i)a, (__m256i)b);
}

/* Zero where `size` is. No size has its top bit set. */
LANEWISE halves unless_zero(halves x, halves size) {
    return (halves)_mm256_sign_epi16((__m256i)x, (__m256i)size);
}

LANEWISE halves load_bytes(const char *buffer, int64_t i, bool are_signed) {
    const __m128i bytes = _mm_loadu_si128((const __m128i *)(buffer + i));
    return (halves)(are_signed ? _mm256_cvtepi8_epi16(bytes) : _mm256_cvtepu8_epi16(bytes));
}

LANEWISE void store_high_bytes(char *buffer, int64_t i, halves x) {
    const __m256i bytes = (__m256i)(x >> 8);
    _mm_storeu_si128((__m128i *)(buffer + i), _mm_packus_epi16(_mm256_castsi256_si128(bytes),
                                                               _mm256_extracti128_si256(bytes, 1)));
}

/* Each element's base, in the place of a bf16's exponent. */
LANEWISE halves load_base_exponents(const char *bases) {
    return (halves)_mm256_maddubs_epi16(_mm256_set1_epi8(*bases), _mm256_set1_epi8(64));
}

/* Each block's word, in all of that block's lanes. */
LANEWISE words splat_for_blocks(const uint32_t *bases) {
    return splat_word(*bases);
}

/* largest_halves_of_four within each block, in the first four of its lanes. */
LANEWISE words largest_halves_in_blocks(const words x[4]) {
    return largest_halves_of_four(x);
}

/* `above` is the levels less their bases, and `levels` is from signed_levels. */
LANEWISE void store_packed_codes(char *moment1, char *moment2, struct layout layout,
                                 struct line above, struct line levels) {
    const __m256i sizes = _mm256_packus_epi16((__m256i)above.of[0], (__m256i)above.of[1]);
    /* Saturating keeps m's sign, and whether v is zero. */
    const __m256i rough = _mm256_packs_epi16((__m256i)levels.of[0], (__m256i)levels.of[1]);
    const __m256i codes = _mm256_max_epu8(sizes, _mm256_min_epu8(rough, _mm256_set1_epi16(0x100))) |
                          (rough & _mm256_set1_epi16(0x80));

    const __m128i m_then_v = _mm_setr_epi8(0, 8, 2, 10, 4, 12, 6, 14, 1, 9, 3, 11, 5, 13, 7, 15);
    const __m256i sorted = _mm256_permute4x64_epi64(
        _mm256_shuffle_epi8(codes, _mm256_set_m128i(m_then_v, m_then_v)), 0xd8);
    if (layout.moment1 == OPTIM_FORMAT_8BIT)
        _mm_storeu_si128((__m128i *)moment1, _mm256_castsi256_si128(sorted));
    if (layout.moment2 == OPTIM_FORMAT_8BIT)
        _mm_storeu_si128((__m128i *)moment2, _mm256_extracti128_si256(sorted, 1));
}
