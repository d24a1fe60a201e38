/* AVX2, with F16C. */
#include <immintrin.h>

#define VECTOR_BYTES 32
#include "cpu/isa/lanes.h"

LANEWISE reals square_root(reals x) {
    return IS_F64 ? (reals)_mm256_sqrt_pd((__m256d)x) : (reals)_mm256_sqrt_ps((__m256)x);
}

LANEWISE reals larger_or_second(reals a, reals b) {
    return IS_F64 ? (reals)_mm256_max_pd((__m256d)a, (__m256d)b)
                  : (reals)_mm256_max_ps((__m256)a, (__m256)b);
}

LANEWISE reals smaller_or_second(reals a, reals b) {
    return IS_F64 ? (reals)_mm256_min_pd((__m256d)a, (__m256d)b)
                  : (reals)_mm256_min_ps((__m256)a, (__m256)b);
}

#if PRECISION == 32

#define PACKED_PRIMITIVES "cpu/isa/packed_avx2.h"

LANEWISE words load_u16(const char *buffer, int64_t i) {
    return (words)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)(buffer + 2 * i)));
}

LANEWISE void store_u16(char *buffer, int64_t i, words x) {
    const __m128i low = _mm256_castsi256_si128((__m256i)x);
    const __m128i high = _mm256_extracti128_si256((__m256i)x, 1);
    _mm_storeu_si128((__m128i *)(buffer + 2 * i), _mm_packus_epi32(low, high));
}

LANEWISE words load_high_u16(const char *buffer, int64_t i) {
    return load_u16(buffer, i) << 16;
}

LANEWISE void store_high_u16(char *buffer, int64_t i, words x) {
    store_u16(buffer, i, x >> 16);
}

LANEWISE reals load_f16(const char *buffer, int64_t i) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(buffer + 2 * i)));
}

LANEWISE void store_f16(char *buffer, int64_t i, reals x) {
    _mm_storeu_si128((__m128i *)(buffer + 2 * i), _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

LANEWISE reals rounded_to_f16(reals x) {
    return _mm256_cvtph_ps(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

LANEWISE words load_u8(const char *buffer, int64_t i) {
    return (words)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(buffer + i)));
}

LANEWISE void store_u8(char *buffer, int64_t i, words x) {
    const __m128i low = _mm256_castsi256_si128((__m256i)x);
    const __m128i pairs = _mm_packus_epi32(low, _mm256_extracti128_si256((__m256i)x, 1));
    _mm_storel_epi64((__m128i *)(buffer + i), _mm_packus_epi16(pairs, pairs));
}

LANEWISE reals unless_nan(reals x, reals otherwise) {
    return _mm256_blendv_ps(x, otherwise, (reals)is_nan(x));
}

LANEWISE words smaller_words(words a, words b) {
    return (words)_mm256_min_epu32((__m256i)a, (__m256i)b);
}

LANEWISE words larger_halves(words a, words b) {
    return (words)_mm256_max_epu16((__m256i)a, (__m256i)b);
}

LANEWISE words largest_halves_of_four(const words x[4]) {
    const __m256i a = (__m256i)x[0], b = (__m256i)x[1], c = (__m256i)x[2], d = (__m256i)x[3];
    const __m256i ab = _mm256_max_epu16(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
    const __m256i cd = _mm256_max_epu16(_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
    const __m256i all =
        _mm256_max_epu16(_mm256_unpacklo_epi64(ab, cd), _mm256_unpackhi_epi64(ab, cd));
    return (words)_mm256_max_epu16(all, _mm256_permute2x128_si256(all, all, 1));
}

#endif
