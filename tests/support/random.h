/* Seeded numbers that are the same on every platform, so they use nothing inexact from libm. */
#ifndef SUPPORT_RANDOM_H
#define SUPPORT_RANDOM_H

#include <math.h>
#include <stdint.h>

/* SplitMix64. */
static inline uint64_t random_bits(uint64_t *seed) {
    uint64_t x = *seed += 0x9e3779b97f4a7c15U;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
}

static inline int random_below(uint64_t *seed, int limit) {
    return (int)(random_bits(seed) % (uint64_t)limit);
}

/* In [-1, 1). */
static inline double random_signed(uint64_t *seed) {
    return (double)(random_bits(seed) >> 11) * 0x1p-52 - 1;
}

/* Of either sign, with an exponent drawn evenly from [lowest, highest]. */
static inline double random_magnitude(uint64_t *seed, int lowest, int highest) {
    const double fraction = random_signed(seed);
    return ldexp(fraction + (fraction < 0 ? -1 : 1),
                 lowest + random_below(seed, highest - lowest + 1));
}

#endif
