/* What the sections of bench-speed share. */
#ifndef BENCH_SPEED_H
#define BENCH_SPEED_H

#include "model.h"

/* An f32 tensor or a part of one. moment2_max is NULL without AMSGrad. An ema takes its place,
 * since it makes the same traffic. A held gradient has no moments, and its sum as `weights`. */
struct span {
    float *weights, *grad, *moment1, *moment2, *moment2_max;
    int64_t count;
};

struct span span_of(const struct model *model, int tensor);

static inline struct span span_part(struct span span, int64_t first, int64_t count) {
    float *maximum = span.moment2_max ? span.moment2_max + first : NULL;
    if (!span.moment1)
        return (struct span){span.weights + first, span.grad + first, .count = count};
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

/* As the kernel calls take them. Release the array with free. */
optim_tensor *tensors_with_state(const struct model *model);

/* Calls `measure` in f32, without and with AMSGrad, on `fewest_threads` and on all. */
typedef void model_benchmark(const struct model *model);
void in_each_setting(const char *workload, int fewest_threads, model_benchmark *measure);

/* Exits unless the weights and moments are equal to liboptim's but for rounding. */
void require_agreement(const char *name, const struct model *actual, const struct model *expected);

/* Times and reports the implementations beside the best stream loops, on the model's own buffers.
 * The array needs room for KEPT_STREAMS more. Returns the first one's share of the limit. */
enum { KEPT_STREAMS = 2 };
double time_beside_streams(const struct model *model, struct implementation *timed, int count);

/* The same without a report. The limit is then timed[count]. */
void find_stream_limit(const struct model *model, struct implementation *timed, int count);

/* Makes an implementation for each instruction set that this CPU has, and returns their number.
 * Each is a plan over the optimizer's own buffers, so that nothing else differs. */
enum { MAX_ISAS = 8 };
int plan_on_each_isa(const struct model *model, struct implementation *plans);
void destroy_plans(struct implementation *plans, int count);

/* `stream_share` is NaN where no stream limit was measured. */
void report_timing(const struct model *model, const struct implementation *timed,
                   double stream_share);

static inline struct implementation stepping(const char *name, optim_optimizer *optimizer) {
    return (struct implementation){name, step_optimizer, .argument = optimizer};
}

void time_baselines(const struct model *model);
void section_plain(const char *workload);
void section_features(const char *workload);
void section_busy(const char *workload);
void section_held(const char *workload);
void section_rows(const char *workload);
void section_layouts(const char *workload);
void section_pairs(const char *workload);
void section_linear(const char *no_workload);
void section_targets(const char *no_workload);

#endif
