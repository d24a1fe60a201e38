/* The primitives of cpu/loops/packed.h for AVX-512, whose line is two blocks. cpu/isa/packed_avx2.h
 * says what each does. It has no guard. */

/* These take a block that is left over. */
extern const struct loops loops_avx2_32;
#define NARROWER_LOOPS loops_avx2_32

/* For a byte shuffle: swaps the halves of each word. */
LANEWISE __m512i other_halves(void) {
    return _mm512_set4_epi32(0x0d0c0f0e, 0x09080b0a, 0x05040706, 0x01000302);
}

LANEWISE halves blended(words even, words odd) {
    return (halves)_mm512_mask_blend_epi16(0xaaaaaaaa, (__m512i)even, (__m512i)odd);
}

LANEWISE halves low_halves(struct line x) {
    return (halves)_mm512_mask_shuffle_epi8((__m512i)x.of[0], 0xcccccccccccccccc, (__m512i)x.of[1],
                                            other_halves());
}

LANEWISE halves high_halves(struct line x) {
    return (halves)_mm512_mask_shuffle_epi8((__m512i)x.of[1], 0x3333333333333333, (__m512i)x.of[0],
                                            other_halves());
}

LANEWISE struct line picked(struct line from, words first, words second) {
    const __m512i a = (__m512i)from.of[0], b = (__m512i)from.of[1];
    return (struct line){{(words)_mm512_permutex2var_epi32(a, (__m512i)first, b),
                          (words)_mm512_permutex2var_epi32(a, (__m512i)second, b)}};
}

LANEWISE struct line parted(reals first, reals second) {
    return picked((struct line){{bits_of(first), bits_of(second)}}, 2 * lane_indices(),
                  2 * lane_indices() + 1);
}

LANEWISE struct line in_order(struct line x) {
    const words first = lane_indices() / 2 + lane_indices() % 2 * LANES;
    return picked(x, first, first + LANES / 2);
}

LANEWISE bool has_nan(struct line x) {
    return _mm512_cmpunord_ps_mask((__m512)x.of[0], (__m512)x.of[1]);
}

LANEWISE halves smaller_halves(halves a, halves b) {
    return (halves)_mm512_min_epu16((__m512i)a, (__m512i)b);
}

LANEWISE halves saturated_sum(halves a, halves b) {
    return (halves)_mm512_adds_epu16((__m512i)a, (__m512i)b);
}

LANEWISE halves excess(halves a, halves b) {
    return (halves)_mm512_subs_epu16((__m512i)a, (__m512i)b);
}

LANEWISE halves mean_halves(halves a, halves b) {
    return (halves)_mm512_avg_epu16((__m512i)a, (__m512i)b);
}

LANEWISE halves unless_zero(halves x, halves size) {
    return (halves)_mm512_maskz_mov_epi16(_mm512_test_epi16_mask((__m512i)size, (__m512i)size),
                                          (__m512i)x);
}

LANEWISE halves load_bytes(const char *buffer, int64_t i, bool are_signed) {
    const __m256i bytes = _mm256_loadu_si256((const __m256i *)(buffer + i));
    return (halves)(are_signed ? _mm512_cvtepi8_epi16(bytes) : _mm512_cvtepu8_epi16(bytes));
}

LANEWISE void store_bytes(char *buffer, int64_t i, halves x) {
    _mm256_storeu_si256((__m256i *)(buffer + i), _mm512_cvtepi16_epi8((__m512i)x));
}

LANEWISE words joined_nibbles(halves x) {
    return (words)_mm512_madd_epi16((__m512i)x, _mm512_set1_epi32(0x100001));
}

LANEWISE void store_byte_pair(char *first, char *second, const halves sizes[2],
                              const halves signs[2]) {
    const __m512i extra = _mm512_min_epi8(_mm512_packs_epi16((__m512i)signs[0], (__m512i)signs[1]),
                                          _mm512_set4_epi32(0x01010101, 0x01010101, 0, 0));
    const __m512i both = _mm512_permutexvar_epi64(
        _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7),
        _mm512_add_epi8(_mm512_packus_epi16((__m512i)sizes[0], (__m512i)sizes[1]), extra));
    _mm256_storeu_si256((__m256i *)first, _mm512_castsi512_si256(both));
    _mm256_storeu_si256((__m256i *)second, _mm512_extracti64x4_epi64(both, 1));
}

LANEWISE words splat_for_blocks(const uint32_t *of_blocks) {
    return (words)_mm512_mask_set1_epi32((__m512i)splat_word(of_blocks[0]), 0xff00,
                                         (int)of_blocks[1]);
}

LANEWISE halves folded(halves first, halves second, int bytes) {
    const __m512i a = (__m512i)first, b = (__m512i)second;
    if (bytes == 2)
        return (halves)_mm512_max_epu16(_mm512_unpacklo_epi16(a, b), _mm512_unpackhi_epi16(a, b));
    if (bytes == 4)
        return (halves)_mm512_max_epu16(_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
    return (halves)_mm512_max_epu16(_mm512_unpacklo_epi64(a, b), _mm512_unpackhi_epi64(a, b));
}

LANEWISE words unfolded(halves x) {
    const __m512i a = (__m512i)x, both = _mm512_max_epu16(a, _mm512_shuffle_i32x4(a, a, 0xb1));
    const words places = lane_indices() / 2 + lane_indices() % 2 * LANES;
    return (words)_mm512_maskz_permutexvar_epi16(0x55555555, (__m512i)places, both);
}

LANEWISE bool any_reaches(words x, int limit) {
    return _mm512_cmpge_epi32_mask((__m512i)x, _mm512_set1_epi32(limit));
}
