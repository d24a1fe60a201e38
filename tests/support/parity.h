/* Replaying a framework's trace, and judging the run by it. tests/traces/recording.py says what
 * every trace holds. */
#ifndef SUPPORT_PARITY_H
#define SUPPORT_PARITY_H

#include "support/routes.h"
#include "support/trace.h"

enum { MOST_CASES = 16, MOST_TRACED_TENSORS = 4 };

/* A trace, and what makes liboptim follow it. */
struct framework {
    const char *trace;
    int cases;
    optim_sparsity sparsity;
    int64_t first_step_count;
    void (*adjust)(optim_config *config); /* applied to each recorded one, unless NULL */
    bool is_judged_end_to_end;            /* rather than tensor by tensor */
    bool has_v_unjudged;
};

struct recorded_case {
    struct table lr, beta1, beta2, eps, weight_decay;
    bool decoupled_decay, amsgrad, maximize;
};

/* The largest parity_error of a replay, and where it was. */
struct worst {
    double error;
    int case_index, tensor, step;
    enum part part;
};

/* Each case is a group, with a copy of each of the trace's tensors, and all go in one list. */
struct replay {
    struct framework framework;
    struct trace trace;
    struct table checkpoints, grads[MOST_TRACED_TENSORS], row_offsets, rows;
    struct recorded_case cases[MOST_CASES]; /* by group */
    int first_case, traced_tensors;
    int step, point; /* how many steps and checkpoints it has passed */
    optim_config configs[MOST_CASES];
    optim_tensor tensors[MOST_CASES * MOST_TRACED_TENSORS];
    struct trial trial;
    struct worst worst;
};

/* Takes the cases from `first_case` on. 16-bit weights get an f32 master. */
struct replay *begin_replay(struct framework framework, optim_dtype dtype, enum route route,
                            int first_case);

/* Takes a step. If that reaches a checkpoint, it judges the run there and gives true. */
bool replay_step(struct replay *r);

/* Runs up to the last checkpoint. Releases all test buffers. */
struct worst finish_replay(struct replay *r);

/* Finishes the replay, and fails unless every error is within the parity_bound. */
void expect_parity_of(struct replay *r);

/* For f64, the largest relative error of any element against the framework's f64 run. For any other
 * dtype, the distance from that run over the distance of the framework's own f32 run. */
double parity_error(optim_dtype dtype, const double *values, const double *f64_run,
                    const double *f32_run, int count);
double parity_bound(optim_dtype dtype);

#endif
