/* Rounding noise: a function of the seed, the tensor's key, t and the element's index alone.
 *
 * Each element has a fixed random phase, to which every step adds an irrational fraction of 2^32.
 * Such a Weyl sequence covers the range more evenly than fresh random numbers would, so the
 * roundings of a slow change cancel sooner. Weights and the two moments each have an increment. */
#ifndef FUSED_NOISE_H
#define FUSED_NOISE_H

#include "fused/shared.h"

/* As fractions of 2^32: the golden ratio, and the first two powers of 1 / the plastic number. */
#define MOMENT2_INCREMENT 0x9e3779b9U
#define MOMENT1_INCREMENT 0xc13fa9a9U
#define WEIGHT_INCREMENT 0x91e10da5U

/* The two multipliers of the hash that makes a phase. */
#define PHASE_SPREAD 0x7feb352dU
#define PHASE_MIX 0x846ca68bU

/* Noise that makes a rounding go to the nearest. */
#define NOISE_FOR_NEAREST 0x80000000U

/* The finalizer of SplitMix64. */
SHARED uint64_t scrambled(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
}

SHARED uint64_t noise_position_of(uint64_t key, int64_t index) {
    return scrambled(key) + (uint64_t)index;
}

/* Unlike a key's, so that swapping seed and key changes the noise. */
SHARED uint32_t noise_offset_of(uint64_t seed) {
    return (uint32_t)(scrambled(~seed) >> 32);
}

#endif
