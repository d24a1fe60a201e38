/* What the sections of bench-speed share. */
#ifndef BENCH_SPEED_H
#define BENCH_SPEED_H

#include "model.h"

/* An f32 tensor or a part of one. moment2_max is NULL without AMSGrad. */
struct span {
    float *weights, *grad, *moment1, *moment2, *moment2_max;
    int64_t count;
};

struct span span_of(const struct model *model, int tensor);

static inline struct span span_part(struct span span, int64_t first, int64_t count) {
    float *maximum = span.moment2_max ? span.moment2_max + first : NULL;
    return (struct span){span.weights + first, span.grad + first, span.moment1 + first,
                         span.moment2 + first, maximum,           count};
}

/* A model cut into one part a thread, balanced by elements. */
struct partition {
    int threads;
    struct span *spans;
    int *first_span; /* of each part, and then the number of spans */
};

typedef void span_loop(const struct span *spans, int count, const void *argument);

/* Covers at most the model's first `elements`. It lasts until the model is started again. */
struct partition partition_create(const struct model *model, int threads, int64_t elements);
void partition_destroy(struct partition *partition);
void partition_run(const struct partition *partition, span_loop *loop, const void *argument);

/* The argument of both baselines, which carry on from the state of a model's optimizer. */
struct baseline {
    optim_config config;
    struct partition partition;
    int64_t steps;
};

struct baseline baseline_on(const struct model *model); /* which has just been started */
void step_plain_c(void *baseline);
void step_openblas(void *baseline);

/* Both exit unless the weights and moments are equal to liboptim's but for rounding. */
void check_baseline(const struct implementation *checked, bool amsgrad, int threads);
void require_agreement(const char *name, const struct model *actual, const struct model *expected);

/* Times and reports the implementations beside the best stream loops, on the model's own buffers.
 * The array needs room for KEPT_STREAMS more. Returns the first one's share of the limit. */
enum { KEPT_STREAMS = 2 };
double time_beside_streams(const struct model *model, struct implementation *timed, int count);

/* `stream_share` is NaN where no stream limit was measured. */
void report_timing(const struct model *model, const struct implementation *timed,
                   double stream_share);

static inline struct implementation stepping(const char *name, optim_optimizer *optimizer) {
    return (struct implementation){name, step_optimizer, .argument = optimizer};
}

void section_layouts(const char *workload);
void section_linear(const char *no_workload);
void section_targets(const char *no_workload);

#endif
