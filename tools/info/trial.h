/* A few seeded steps, which every device must take with the same bits. */
#ifndef TOOLS_TRIAL_H
#define TOOLS_TRIAL_H

#include "arena.h"
#include "fused/layout.h"

struct trial_tensor {
    struct layout layout;
    int64_t count;
    bool is_misaligned;
    bool is_idle; /* it has no gradient */
    optim_format grad_sum_format;
    optim_sparsity sparsity;
    int64_t row_width, listed_rows;
};

enum { TRIAL_TENSORS = 4 };

/* Beyond the first, the optimizer owns the state, which then shows in the weights alone. */
enum trial_kind { PLAIN, OFFLOADED, SHARDED, RESIZED, AVERAGED };

struct trial {
    const char *name;
    optim_config config;
    optim_step_options options;
    bool scales_loss;
    enum trial_kind kind;
    enum values values; /* of weights and gradients; state starts as zeros unless it is ANY_BYTES */
    uint64_t seed;
    int steps;
    struct trial_tensor tensors[TRIAL_TENSORS]; /* up to the first with no elements */

    /* Optional: it may change the first tensor's buffers, which are the host's copies. */
    void (*adjust)(const struct trial *trial, const optim_tensor *tensor);
};

/* Leaves the results in an arena, which the caller closes. Gives NULL, or else why it failed. */
const char *run_trial(const struct trial *trial, optim_context *context, struct arena *arena);

#endif
