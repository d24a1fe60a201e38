/* Rounding noise: a function of the seed, the tensor's key, t and the element's index alone.
 *
 * Each element has a fixed random phase, to which every step adds an irrational fraction of 2^32.
 * Such a Weyl sequence covers the range more evenly than fresh random numbers would, so the
 * roundings of a slow change cancel sooner. Weights and the two moments each have an increment. */
#ifndef FUSED_NOISE_H
#define FUSED_NOISE_H

#include "fused/shared.h"

/* As fractions of 2^32: the golden ratio, (5 + sqrt 5) / 10, and 1 / the plastic number squared. m
 * remembers only a few steps, so an increment near a simple fraction would bias it. */
#define MOMENT2_INCREMENT 0x9e3779b9U
#define MOMENT1_INCREMENT 0xb93e4b8dU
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

/* Adds a word to a digest. */
SHARED uint64_t mixed(uint64_t digest, uint64_t word) {
    return scrambled(digest + MOMENT2_INCREMENT) ^ word;
}

SHARED uint64_t noise_position_of(uint64_t key, int64_t index) {
    return scrambled(key) + (uint64_t)index;
}

/* Unlike a key's, so that swapping seed and key changes the noise. */
SHARED uint32_t noise_offset_of(uint64_t seed) {
    return (uint32_t)(scrambled(~seed) >> 32);
}

/* What a step adds to every position, and what it multiplies the increments by. */
struct noise_time {
    uint32_t offset, step;
};

/* A row that is updated only at some values of t would get almost the same noise each time if their
 * gaps suit an increment, as 233 does. So each run of 1,024 steps has phases of its own, and takes
 * its multiples in a shuffled order. A row that is updated at every step still gets an even cover.
 */
SHARED struct noise_time noise_time_of(uint64_t seed, int64_t t, bool skips_steps) {
    struct noise_time time = {noise_offset_of(seed), (uint32_t)t};
    if (!skips_steps)
        return time;
    uint64_t keys = scrambled(((uint64_t)t >> 10) + 1);
    time.offset += (uint32_t)scrambled(keys);
    for (int round = 0; round < 3; round++, keys >>= 20) {
        time.step = (time.step + (uint32_t)keys) * ((uint32_t)keys >> 10 | 1) & 0x3ff;
        time.step ^= time.step >> 5;
    }
    return time;
}

#endif
