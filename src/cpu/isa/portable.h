/* Any CPU: no intrinsics. A test build widens it, to run the 16-lane body without AVX-512. */
#ifdef PORTABLE_VECTOR_BYTES
#define VECTOR_BYTES PORTABLE_VECTOR_BYTES
#else
#define VECTOR_BYTES 16
#endif
#include "cpu/isa/lanes.h"

LANEWISE reals square_root(reals x) {
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = IS_F64 ? (real)sqrt((double)x[lane]) : (real)sqrtf((float)x[lane]);
    return x;
}

LANEWISE reals larger_or_second(reals a, reals b) {
    return choose(a > b, a, b);
}

LANEWISE reals smaller_or_second(reals a, reals b) {
    return choose(a < b, a, b);
}

#if PRECISION == 32

#include "cpu/isa/half.h"

typedef uint16_t half_words __attribute__((vector_size(VECTOR_BYTES / 2)));

LANEWISE words load_u16(const char *buffer, int64_t i) {
    half_words narrow;
    memcpy(&narrow, buffer + 2 * i, sizeof narrow);
    return __builtin_convertvector(narrow, words);
}

LANEWISE void store_u16(char *buffer, int64_t i, words x) {
    const half_words narrow = __builtin_convertvector(x, half_words);
    memcpy(buffer + 2 * i, &narrow, sizeof narrow);
}

LANEWISE words load_high_u16(const char *buffer, int64_t i) {
    return load_u16(buffer, i) << 16;
}

LANEWISE void store_high_u16(char *buffer, int64_t i, words x) {
    store_u16(buffer, i, x >> 16);
}

LANEWISE reals load_f16(const char *buffer, int64_t i) {
    return widened_half(load_u16(buffer, i));
}

LANEWISE void store_f16(char *buffer, int64_t i, reals x) {
    store_u16(buffer, i, narrowed_half(x));
}

LANEWISE reals rounded_to_f16(reals x) {
    return widened_half(narrowed_half(x));
}

/* Two bytes at a time, since GCC converts a vector of bytes one by one. */
LANEWISE words load_u8(const char *buffer, int64_t i) {
    word_pairs wide = {0};
    UNROLLED
    for (int64_t pair = 0; pair < LANES / 2; pair++) {
        uint16_t two;
        memcpy(&two, buffer + i + 2 * pair, sizeof two);
        wide[pair] = two;
    }
    return (words)(wide | wide << 24) & 0xffU;
}

LANEWISE void store_u8(char *buffer, int64_t i, words x) {
    const word_pairs wide = (word_pairs)x | (word_pairs)x >> 24;
    UNROLLED
    for (int64_t pair = 0; pair < LANES / 2; pair++)
        memcpy(buffer + i + 2 * pair, &(uint16_t){(uint16_t)wide[pair]}, sizeof(uint16_t));
}

LANEWISE reals unless_nan(reals x, reals otherwise) {
    return choose(is_nan(x), otherwise, x);
}

LANEWISE words smaller_words(words a, words b) {
    return bits_of(choose(a < b, from_bits(a), from_bits(b)));
}

LANEWISE words larger_halves(words a, words b) {
    typedef int16_t halves __attribute__((vector_size(VECTOR_BYTES)));
    halves x = (halves)a, y = (halves)b;
    for (int half = 0; half < 2 * LANES; half++) /* compilers make one instruction of this */
        x[half] = (int16_t)(x[half] > y[half] ? x[half] : y[half]);
    return (words)x;
}

LANEWISE words largest_halves_of_four(const words x[4]) {
    words largest = {0};
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        largest = larger_halves(largest, (words){x[0][lane], x[1][lane], x[2][lane], x[3][lane]});
    return largest;
}

#endif
