#include "replay.h"

#include <stdlib.h>
#include <string.h>

#include "core/fields.h"
#include "distance.h"
#include "program.h"
#include "rounding.h"

double bound_for(enum precision precision) {
    return precision == IN_F64 ? F64_BOUND : NARROW_BOUND;
}

static const struct field *field_named(const char *name) {
    const struct field *field = group_fields;
    while (strcmp(field->name, name) != 0)
        field++;
    return field;
}

bool flag_of(const struct trace *trace, const struct traced *tensor, const char *flag) {
    const optim_config config = config_at(trace, tensor, 0);
    return field_value(field_named(flag), &config) != 0;
}

static optim_config changed_config(const struct trace *trace, const struct traced *tensor,
                                   struct change change, int64_t step) {
    optim_config config = config_at(trace, tensor, step);
    if (change.flag)
        set_field(field_named(change.flag), &config,
                  !field_value(field_named(change.flag), &config));
    config.cautious_decay = config.cautious_decay && config.decoupled_decay;
    return config;
}

/* False if the step leaves the tensor alone. */
static bool read_step(const struct replay *replay, const struct traced *tensor,
                      struct change change, int64_t index, struct traced_step *step) {
    const struct trace *trace = replay->trace;
    step->config = changed_config(trace, tensor, change, index);
    step->max_grad_norm = value_at(trace, trace->max_grad_norm, index, 0);
    step->loss_scale = (float)value_at(trace, trace->loss_scale, index, 1);
    step->check_finite = value_at(trace, trace->check_finite, index, 0) != 0;
    step->measurement = replay->measurements ? &replay->measurements[index] : NULL;
    return read_gradient(trace, tensor, index, &step->gradient);
}

static void measure_tensor(const struct replay *replay, const struct traced *tensor) {
    struct traced_step step = {.gradient = make_gradient(tensor)};
    const optim_config config = config_at(replay->trace, tensor, 0);
    struct run run = start_run(replay->trace, tensor, replay->host, true, &config, 0);
    for (int64_t index = 0; index < replay->trace->steps; index++)
        if (read_step(replay, tensor, (struct change){0}, index, &step))
            measure_step(&run, &step, &replay->measurements[index]);
    end_run(&run);
    free_gradient(&step.gradient);
}

struct replay start_replay(const struct trace *trace, const struct target *host) {
    struct replay replay = {trace, host, NULL};
    if (!trace->max_grad_norm && !trace->check_finite)
        return replay;
    replay.measurements = allocate(trace->steps, sizeof *replay.measurements);
    for (int i = 0; i < trace->tensor_count; i++)
        if (trace->tensors[i].count > 0)
            measure_tensor(&replay, &trace->tensors[i]);
    return replay;
}

/* The runs of one tensor, which go in step. */
struct bench {
    const struct trace *trace;
    const struct traced *tensor;
    struct run reference; /* in f64, on the host */
    struct rounding rounding;
    struct run *runs; /* for each target in each precision that the trace has */
    int run_count;
    double *ours, *theirs, *in_f64;
};

static double f64_error(const struct bench *bench, enum result result) {
    const int64_t count = bench->tensor->count;
    return largest_relative_error(bench->ours, bench->in_f64, count,
                                  bench->rounding.sizes[result] / sqrt((double)count));
}

/* Each run is held to the other, since either may be the one that is too far from f64. */
static double narrow_error(const struct bench *bench, enum result result) {
    const double ours = distance(bench->ours, bench->in_f64, bench->tensor->count);
    const double theirs = distance(bench->theirs, bench->in_f64, bench->tensor->count);
    const double allowance = allowance_for(&bench->rounding, bench->tensor, result);
    return fmax(error_ratio(ours, fmax(theirs, allowance)),
                error_ratio(theirs, fmax(ours, allowance)));
}

static bool note(struct finding *finding, const struct traced *tensor, int64_t step, double error,
                 double bound) {
    if (!finding->is_compared || error > finding->error) {
        finding->error = error;
        finding->largest_in = tensor;
    }
    finding->is_compared = true;
    if (error > bound && (finding->first_bad_step == 0 || step < finding->first_bad_step)) {
        finding->first_bad_step = step;
        finding->first_bad_in = tensor;
    }
    return error <= bound;
}

static bool judge(struct bench *bench, enum result result, int64_t point,
                  const struct target *targets, struct findings *findings) {
    const struct traced *tensor = bench->tensor;
    const struct entry *narrow = tensor->results[result], *wide = tensor->f64_results[result];
    const bool exists = read_result(&bench->reference, result, bench->in_f64);
    bool agrees = true;
    if (narrow)
        read_numbers(bench->trace, narrow, point * tensor->count, tensor->count, bench->theirs);
    if (wide)
        read_numbers(bench->trace, wide, point * tensor->count, tensor->count, bench->in_f64);
    for (const struct run *run = bench->runs; run < bench->runs + bench->run_count; run++) {
        const enum precision precision = run->is_f64 ? IN_F64 : AS_RECORDED;
        if (!(run->is_f64 ? wide : narrow))
            continue;
        /* A buffer that the options do not call for has to be all zeros. */
        if (!read_result(run, result, bench->ours))
            memset(bench->ours, 0, (size_t)tensor->count * sizeof *bench->ours);
        if (!exists && !wide)
            memset(bench->in_f64, 0, (size_t)tensor->count * sizeof *bench->in_f64);
        agrees &= note(&findings[run->target - targets].of[precision][result], tensor,
                       bench->trace->checkpoints[point],
                       run->is_f64 ? f64_error(bench, result) : narrow_error(bench, result),
                       bound_for(precision));
    }
    return agrees;
}

static bool has_any(const struct entry *const entries[RESULTS]) {
    for (int k = 0; k < RESULTS; k++)
        if (entries[k])
            return true;
    return false;
}

static struct bench open_bench(const struct replay *replay, const struct traced *tensor,
                               struct change change, const struct target *targets,
                               int target_count) {
    const struct trace *trace = replay->trace;
    const optim_config config = changed_config(trace, tensor, change, 0);
    const int64_t step_count = tensor->first_step_count + change.steps_ahead;
    struct bench bench = {.trace = trace,
                          .tensor = tensor,
                          .reference =
                              start_run(trace, tensor, replay->host, true, &config, step_count),
                          .runs = allocate((int64_t)PRECISIONS * target_count, sizeof *bench.runs),
                          .ours = allocate(3 * tensor->count, sizeof(double))};
    bench.theirs = bench.ours + tensor->count;
    bench.in_f64 = bench.theirs + tensor->count;
    bench.rounding = start_rounding(&bench.reference);
    for (const struct target *target = targets; target < targets + target_count; target++)
        for (int is_f64 = 0; is_f64 < 2; is_f64++)
            if (has_any(is_f64 ? tensor->f64_results : tensor->results))
                bench.runs[bench.run_count++] =
                    start_run(trace, tensor, target, is_f64, &config, step_count);
    return bench;
}

static void close_bench(struct bench *bench) {
    for (int i = 0; i < bench->run_count; i++)
        end_run(&bench->runs[i]);
    end_run(&bench->reference);
    free(bench->rounding.weights);
    free(bench->runs);
    free(bench->ours);
}

bool replay_tensor(const struct replay *replay, const struct traced *tensor, struct change change,
                   const struct target *targets, int target_count, struct findings *findings) {
    const struct trace *trace = replay->trace;
    if (tensor->count == 0)
        return true;
    struct bench bench = open_bench(replay, tensor, change, targets, target_count);
    struct traced_step step = {.gradient = make_gradient(tensor)};
    bool agrees = true;
    for (int64_t point = 0, index = 0; point < trace->checkpoint_count; point++) {
        for (; index < trace->checkpoints[point]; index++) {
            if (!read_step(replay, tensor, change, index, &step))
                continue;
            take_step(&bench.reference, &step);
            follow_update(&bench.rounding, &bench.reference, &step.config, bench.ours);
            for (int i = 0; i < bench.run_count; i++)
                take_step(&bench.runs[i], &step);
        }
        for (int k = 0; k < RESULTS; k++)
            agrees &= judge(&bench, (enum result)k, point, targets, findings);
    }
    free_gradient(&step.gradient);
    close_bench(&bench);
    return agrees;
}
