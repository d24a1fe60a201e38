/* AdamW as one would write it without liboptim, with the same buffers, threads and balance. The
 * build compiles it for the host CPU, with vectors and fused multiply-adds. */
#ifndef BENCH_BASELINES_H
#define BENCH_BASELINES_H

#include "shares.h"
#include "turns.h"

enum baseline_kind { PLAIN_LOOP, OPENBLAS_CALLS, BASELINE_KINDS };

struct baseline {
    enum baseline_kind kind;
    optim_config config;
    struct shares shares;
    int64_t steps;
};

/* Carries on from the state of the model's optimizer. */
struct baseline baseline_create(enum baseline_kind kind, const struct model *model);
void baseline_destroy(struct baseline *baseline);
struct contender baseline_contender(struct baseline *baseline);

/* Exits unless every baseline computes what liboptim does. */
void require_baselines_agree(bool amsgrad, int threads);

/* Exits unless the weights and moments are equal but for rounding. */
void require_same_tensor(const char *baseline, struct span actual, struct span expected);

/* OpenBLAS's version and build, and the core whose kernels it has chosen. */
const char *openblas_build(void);
const char *openblas_core(void);

#endif
