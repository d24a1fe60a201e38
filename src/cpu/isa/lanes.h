/* The lane primitives that the compiler's vector types give every instruction set, for vectors of
 * VECTOR_BYTES and reals of PRECISION bits. Each isa_*.h adds the rest:
 *
 *     load_u8, load_u16       zero-extend; the stores are given values that fit
 *     load_high_u16           into the high half of each lane; the store drops the low half
 *     larger_halves           the larger of each pair of 16-bit halves, all of them below 2^15
 *     largest_halves_of_four  that across all lanes of four vectors, in lanes 0 to 3
 */
#ifndef CPU_ISA_LANES_H
#define CPU_ISA_LANES_H

#include <string.h>

#include "fused/fp_mode.h"

#if PRECISION == 64
typedef double real;
typedef int64_t real_bits;
#define REAL_MIN DBL_MIN
#else
typedef float real;
typedef int32_t real_bits;
#define REAL_MIN FLT_MIN
#endif

typedef real reals __attribute__((vector_size(VECTOR_BYTES)));
typedef real_bits lane_mask __attribute__((vector_size(VECTOR_BYTES)));

enum { IS_F64 = PRECISION == 64, LANES = VECTOR_BYTES / sizeof(real) };

static const enum flush HARDWARE_FLUSH = CPU_FLUSH;

LANEWISE reals splat(real x) {
    return x - (reals){0}; /* a sum would lose the sign of -0 */
}

LANEWISE reals choose(lane_mask mask, reals yes, reals no) {
    return (reals)((mask & (lane_mask)yes) | (~mask & (lane_mask)no));
}

LANEWISE reals magnitude(reals x) {
    return (reals)((lane_mask)x & ~(lane_mask)splat((real)-0.0));
}

LANEWISE lane_mask is_nan(reals x) {
    return x != x; // NOLINT(misc-redundant-expression)
}

LANEWISE lane_mask is_plus_zero(reals x) {
    return (lane_mask)x == 0;
}

#ifndef HAS_LOAD_REALS
LANEWISE reals load_reals(const char *buffer, int64_t i) {
    reals x;
    memcpy(&x, buffer + i * (int64_t)sizeof(real), sizeof x);
    return x;
}
#endif

LANEWISE void store_reals(char *buffer, int64_t i, reals x) {
    memcpy(buffer + i * (int64_t)sizeof(real), &x, sizeof x);
}

/* In double, one sum for each lane. */
LANEWISE void add_products(double *sums, reals a, reals b) {
    typedef double doubles
        __attribute__((vector_size(LANES * sizeof(double)), aligned(8), may_alias));
    *(doubles *)sums += __builtin_convertvector(a, doubles) * __builtin_convertvector(b, doubles);
}

typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));

LANEWISE words splat_word(uint32_t x) {
    return (words){0} + x;
}

#if PRECISION == 32

LANEWISE words bits_of(reals x) {
    return (words)x;
}

LANEWISE reals from_bits(words bits) {
    return (reals)bits;
}

LANEWISE words lane_indices(void) {
    words indices = {0};
    UNROLLED
    for (unsigned lane = 0; lane < LANES; lane++)
        indices[lane] = lane;
    return indices;
}

enum { BLOCK_VECTORS = OPTIM_BLOCK_ELEMENTS / LANES };

LANEWISE words larger_halves(words a, words b);

LANEWISE uint32_t largest_in_block(words x) {
    UNROLLED
    for (int gap = LANES / 2; gap > 0; gap /= 2) {
        words partner = x;
        UNROLLED
        for (int lane = 0; lane < LANES; lane++)
            partner[lane] = x[lane ^ gap];
        x = larger_halves(x, partner);
    }
    return x[0];
}

/* Two elements to a byte, the even one in its low half. */
typedef uint8_t nibble_pairs __attribute__((vector_size(LANES / 2)));
typedef uint64_t word_pairs __attribute__((vector_size(VECTOR_BYTES)));

LANEWISE words load_u4(const char *buffer, int64_t i) {
    nibble_pairs narrow;
    memcpy(&narrow, buffer + i / 2, sizeof narrow);
    const word_pairs wide = __builtin_convertvector(narrow, word_pairs);
    return (words)(wide | wide << 28) & 15U;
}

LANEWISE words for_store_u4(words x) {
    return x;
}

LANEWISE void store_u4(char *buffer, int64_t i, words x) {
    const nibble_pairs narrow =
        __builtin_convertvector((word_pairs)x | (word_pairs)x >> 28, nibble_pairs);
    memcpy(buffer + i / 2, &narrow, sizeof narrow);
}

#endif

#endif
