/* Seeded lists that mix everything the library offers, for comparing bits. */
#ifndef SUPPORT_SCENARIO_H
#define SUPPORT_SCENARIO_H

#include "support/routes.h"

enum values {
    ORDINARY,
    EXTREME /* subnormal to overflowing, with zeros, infinities and NaNs */
};

struct scenario {
    uint64_t seed;
    enum values values;
    enum route route;
    bool fused;              /* with a loss scale, a norm and zeroing, so from the FUSED route on */
    uint64_t alignment_seed; /* must not change the result */
    optim_context_options options;
};

optim_config random_config(uint64_t *seed);

/* Takes a few steps, and gives the digest of the result. Releases all test buffers. */
uint64_t run_scenario(struct scenario scenario);

#endif
