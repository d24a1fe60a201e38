/* Random numbers that depend on the seed alone, unlike those of rand(). */
#ifndef EXAMPLES_RNG_H
#define EXAMPLES_RNG_H

#include <stdint.h>

/* Start `state` at the seed; any value will do. */
typedef struct rng {
    uint64_t state;
} rng;

/* In [0, limit). */
int64_t rng_below(rng *generator, int64_t limit);

/* In [-bound, bound). */
float rng_uniform(rng *generator, float bound);

void rng_shuffle(rng *generator, int *values, int count);

#endif
