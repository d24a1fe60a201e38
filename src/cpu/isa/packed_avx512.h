/* The primitives of cpu/loops/packed.h for AVX-512, whose line is two blocks. cpu/isa/packed_avx2.h
 * says what each does. It has no guard. */

/* For a byte shuffle: swaps the halves of each word. */
LANEWISE __m512i other_halves(void) {
    return _mm512_set4_epi32(0x0d0c0f0e, 0x09080b0a, 0x05040706, 0x01000302);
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

LANEWISE void store_high_bytes(char *buffer, int64_t i, halves x) {
    _mm256_storeu_si256((__m256i *)(buffer + i), _mm512_cvtepi16_epi8((__m512i)(x >> 8)));
}

LANEWISE halves load_base_exponents(const char *bases) {
    int16_t both;
    memcpy(&both, bases, sizeof both);
    /* Times -128, since a factor is a signed byte. */
    const words factors = splat_word(0x00800080) << lane_indices() / (LANES / 2) * 8;
    return -(halves)_mm512_maddubs_epi16(_mm512_set1_epi16(both), (__m512i)factors);
}

LANEWISE words splat_for_blocks(const uint32_t *bases) {
    return (words)_mm512_mask_set1_epi32((__m512i)splat_word(bases[0]), 0xff00,
                                         (int)bases[PACKED_BATCH]);
}

LANEWISE words largest_halves_in_blocks(const words x[4]) {
    const __m512i quarters = largest_halves_in_quarters(x);
    return (words)_mm512_max_epu16(quarters, _mm512_shuffle_i32x4(quarters, quarters, 0xb1));
}

LANEWISE void store_packed_codes(char *moment1, char *moment2, struct layout layout,
                                 struct line above, struct line levels) {
    const __m512i sizes = _mm512_packus_epi16((__m512i)above.of[0], (__m512i)above.of[1]);
    const __m512i rough = _mm512_packs_epi16((__m512i)levels.of[0], (__m512i)levels.of[1]);
    const __m512i codes = _mm512_max_epu8(sizes, _mm512_min_epu8(rough, _mm512_set1_epi16(0x100))) |
                          (rough & _mm512_set1_epi16(0x80));

    const __m512i m_then_v = _mm512_set4_epi32(0x0f070d05, 0x0b030901, 0x0e060c04, 0x0a020800);
    const __m512i sorted = _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7),
                                                    _mm512_shuffle_epi8(codes, m_then_v));
    if (layout.moment1 == OPTIM_FORMAT_8BIT)
        _mm256_storeu_si256((__m256i *)moment1, _mm512_castsi512_si256(sorted));
    if (layout.moment2 == OPTIM_FORMAT_8BIT)
        _mm256_storeu_si256((__m256i *)moment2, _mm512_extracti64x4_epi64(sorted, 1));
}
