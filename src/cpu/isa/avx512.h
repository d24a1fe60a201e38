/* AVX-512 F, BW, DQ and VL: every Xeon since Skylake, and Zen 4. */
#include <immintrin.h>

#define VECTOR_BYTES 64
#define HAS_LOAD_REALS
#include "cpu/isa/lanes.h"

/* On Zen 4, a 64-byte load waits for a recent store to an address with the same low bits, and two
 * of 32 bytes do not. Buffers of a power of two that malloc puts side by side, as PyTorch's are,
 * would make a step in the caches up to three times as slow. */
LANEWISE reals load_reals(const char *buffer, int64_t i) {
    const __m256i *parts = (const __m256i *)(buffer + i * (int64_t)sizeof(real));
    __m256i low = _mm256_loadu_si256(parts);
    __asm__("" : "+v"(low)); /* or the compiler may join them again */
    return (reals)_mm512_inserti64x4(_mm512_castsi256_si512(low), _mm256_loadu_si256(parts + 1), 1);
}

LANEWISE reals square_root(reals x) {
    return IS_F64 ? (reals)_mm512_sqrt_pd((__m512d)x) : (reals)_mm512_sqrt_ps((__m512)x);
}

LANEWISE reals larger_or_second(reals a, reals b) {
    return IS_F64 ? (reals)_mm512_max_pd((__m512d)a, (__m512d)b)
                  : (reals)_mm512_max_ps((__m512)a, (__m512)b);
}

LANEWISE reals smaller_or_second(reals a, reals b) {
    return IS_F64 ? (reals)_mm512_min_pd((__m512d)a, (__m512d)b)
                  : (reals)_mm512_min_ps((__m512)a, (__m512)b);
}

/* The compiler's form of it in fused/arithmetic.h makes AMSGrad a tenth slower in the cache. This
 * one leaves it to the hardware to compare a subnormal as zero. */
#ifndef SOFTWARE_FLUSH
#define HAS_MAXIMUM

LANEWISE reals maximum(reals a, reals b) {
#if PRECISION == 64
    const __mmask8 is_number = _mm512_cmpord_pd_mask(a, a);
    return _mm512_mask_blend_pd(_mm512_mask_cmp_pd_mask(is_number, a, b, _CMP_NGT_UQ), a, b);
#else
    const __mmask16 is_number = _mm512_cmpord_ps_mask(a, a);
    return _mm512_mask_blend_ps(_mm512_mask_cmp_ps_mask(is_number, a, b, _CMP_NGT_UQ), a, b);
#endif
}
#endif

#define HAS_MASKED_BYTES

LANEWISE __mmask64 first_bytes(size_t count) {
    return count < 64 ? (1ULL << count) - 1 : ~0ULL;
}

LANEWISE void fill_line(char *line, const char *from, size_t bytes) {
    _mm512_storeu_si512(line, _mm512_maskz_loadu_epi8(first_bytes(bytes), from));
}

LANEWISE void copy_from_line(char *to, const char *line, size_t bytes) {
    _mm512_mask_storeu_epi8(to, first_bytes(bytes), _mm512_loadu_si512(line));
}

#if PRECISION == 32

#define PACKED_PRIMITIVES "cpu/isa/packed_avx512.h"

/* The masked form, since GCC's plain one trips -Wsign-conversion when it is a macro. */
LANEWISE __m256i to_f16(reals x) {
    return _mm512_maskz_cvtps_ph(0xffff, x, _MM_FROUND_TO_NEAREST_INT);
}

LANEWISE words load_u16(const char *buffer, int64_t i) {
    return (words)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)(buffer + 2 * i)));
}

LANEWISE void store_u16(char *buffer, int64_t i, words x) {
    _mm256_storeu_si256((__m256i *)(buffer + 2 * i), _mm512_cvtepi32_epi16((__m512i)x));
}

LANEWISE words load_high_u16(const char *buffer, int64_t i) {
    const __m256i narrow = _mm256_loadu_si256((const __m256i *)(buffer + 2 * i));
    return (words)_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, (__m512i)(lane_indices() << 16),
                                                 _mm512_castsi256_si512(narrow));
}

LANEWISE void store_high_u16(char *buffer, int64_t i, words x) {
    const words odd_halves = lane_indices() * 0x40004U + 0x30001U;
    const __m512i packed = _mm512_permutexvar_epi16((__m512i)odd_halves, (__m512i)x);
    _mm256_storeu_si256((__m256i *)(buffer + 2 * i), _mm512_castsi512_si256(packed));
}

LANEWISE reals load_f16(const char *buffer, int64_t i) {
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)(buffer + 2 * i)));
}

LANEWISE void store_f16(char *buffer, int64_t i, reals x) {
    _mm256_storeu_si256((__m256i *)(buffer + 2 * i), to_f16(x));
}

LANEWISE reals rounded_to_f16(reals x) {
    return _mm512_cvtph_ps(to_f16(x));
}

LANEWISE words load_u8(const char *buffer, int64_t i) {
    return (words)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)(buffer + i)));
}

LANEWISE void store_u8(char *buffer, int64_t i, words x) {
    _mm_storeu_si128((__m128i *)(buffer + i), _mm512_cvtepi32_epi8((__m512i)x));
}

LANEWISE reals unless_nan(reals x, reals otherwise) {
    return _mm512_mask_mov_ps(x, _mm512_cmpunord_ps_mask(x, x), otherwise);
}

LANEWISE words smaller_words(words a, words b) {
    return (words)_mm512_min_epu32((__m512i)a, (__m512i)b);
}

LANEWISE words larger_halves(words a, words b) {
    return (words)_mm512_max_epu16((__m512i)a, (__m512i)b);
}

/* largest_halves_of_four within each 128 bits. */
LANEWISE __m512i largest_halves_in_quarters(const words x[4]) {
    const __m512i a = (__m512i)x[0], b = (__m512i)x[1], c = (__m512i)x[2], d = (__m512i)x[3];
    const __m512i ab = _mm512_max_epu16(_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
    const __m512i cd = _mm512_max_epu16(_mm512_unpacklo_epi32(c, d), _mm512_unpackhi_epi32(c, d));
    return _mm512_max_epu16(_mm512_unpacklo_epi64(ab, cd), _mm512_unpackhi_epi64(ab, cd));
}

LANEWISE words largest_halves_of_four(const words x[4]) {
    __m512i all = largest_halves_in_quarters(x);
    all = _mm512_max_epu16(all, _mm512_shuffle_i32x4(all, all, 0x4e));
    return (words)_mm512_max_epu16(all, _mm512_shuffle_i32x4(all, all, 0xb1));
}

#endif
