#include "rng.h"

/* SplitMix64. */
static uint64_t next_bits(rng *generator) {
    uint64_t bits = generator->state += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

int64_t rng_below(rng *generator, int64_t limit) {
    return (int64_t)(next_bits(generator) % (uint64_t)limit);
}

float rng_uniform(rng *generator, float bound) {
    /* 24 bits are all that a float holds exactly. */
    return bound * ((float)(next_bits(generator) >> 40) * 0x1p-23f - 1);
}

void rng_shuffle(rng *generator, int *values, int count) {
    for (int last = count - 1; last > 0; last--) {
        int chosen = (int)rng_below(generator, last + 1), value = values[chosen];
        values[chosen] = values[last];
        values[last] = value;
    }
}
