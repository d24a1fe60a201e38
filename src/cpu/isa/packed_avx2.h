/* The primitives of cpu/loops/packed.h for AVX2, whose line is one block. It has no guard. */

/* In each word, the low half of `even` and the high half of `odd`. */
LANEWISE halves blended(words even, words odd) {
    return (halves)_mm256_blend_epi16((__m256i)even, (__m256i)odd, 0xaa);
}

/* In each word, the low halves of the line's two words, or their high halves. */
LANEWISE halves low_halves(struct line x) {
    return blended(x.of[0], x.of[1] << 16);
}

LANEWISE halves high_halves(struct line x) {
    return blended(x.of[0] >> 16, x.of[1]);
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

/* a + b, or 0xffff. */
LANEWISE halves saturated_sum(halves a, halves b) {
    return (halves)_mm256_adds_epu16((__m256i)a, (__m256i)b);
}

/* a - b, or 0. */
LANEWISE halves excess(halves a, halves b) {
    return (halves)_mm256_subs_epu16((__m256i)a, (__m256i)b);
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

/* For halves that fit. */
LANEWISE void store_bytes(char *buffer, int64_t i, halves x) {
    _mm_storeu_si128((__m128i *)(buffer + i),
                     _mm_packus_epi16(_mm256_castsi256_si128((__m256i)x),
                                      _mm256_extracti128_si256((__m256i)x, 1)));
}

/* In each word, its low half plus 16 times its high one. */
LANEWISE words joined_nibbles(halves x) {
    return (words)_mm256_madd_epi16((__m256i)x, _mm256_set1_epi32(0x100001));
}

/* Stores the bytes of `sizes`, which must fit, each plus `signs` held to between -128 and 0 for the
 * first, and to at most 1 for the second. */
LANEWISE void store_byte_pair(char *first, char *second, const halves sizes[2],
                              const halves signs[2]) {
    const __m256i extra =
        _mm256_min_epi8(_mm256_packs_epi16((__m256i)signs[0], (__m256i)signs[1]),
                        _mm256_setr_epi64x(0, 0x0101010101010101, 0, 0x0101010101010101));
    const __m256i both = _mm256_permute4x64_epi64(
        _mm256_add_epi8(_mm256_packus_epi16((__m256i)sizes[0], (__m256i)sizes[1]), extra), 0xd8);
    _mm_storeu_si128((__m128i *)first, _mm256_castsi256_si128(both));
    _mm_storeu_si128((__m128i *)second, _mm256_extracti128_si256(both, 1));
}

/* Each block's word, in all of that block's lanes. */
LANEWISE words splat_for_blocks(const uint32_t *of_blocks) {
    return splat_word(*of_blocks);
}

/* Within each 128 bits, this takes units of so many bytes from a and b in turn, and lays the two
 * vectors that they make over each other, keeping the larger halves. */
LANEWISE halves folded(halves first, halves second, int bytes) {
    const __m256i a = (__m256i)first, b = (__m256i)second;
    if (bytes == 2)
        return (halves)_mm256_max_epu16(_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b));
    if (bytes == 4)
        return (halves)_mm256_max_epu16(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
    return (halves)_mm256_max_epu16(_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
}

/* From a group that has been folded into one vector, each block's largest half as a word. */
LANEWISE words unfolded(halves x) {
    return (words)_mm256_cvtepu16_epi32(
        _mm_max_epu16(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1)));
}

/* For words below 2^31. */
LANEWISE bool any_reaches(words x, int limit) {
    return _mm256_movemask_epi8(_mm256_cmpgt_epi32((__m256i)x, _mm256_set1_epi32(limit - 1)));
}
