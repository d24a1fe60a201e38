#include "replay.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/fields.h"
#include "program.h"
#include "rounding.h"

/* Chance exceeds so many standard deviations once in a billion times. */
#define MOST_DEVIATIONS 6

/* Runs that have both broken down at an element agree on it. An allowance that is no number comes
 * from a run in f64 that has, and then nothing is known of the element. */
static double gap_in_allowances(double ours, double theirs, double allowance) {
    if (!isfinite(ours) != !isfinite(theirs))
        return (double)INFINITY;
    const double gap = fabs(ours - theirs) / allowance;
    return isfinite(ours) && !isnan(gap) ? gap : 0;
}

struct difference {
    double error;  /* the largest gap, in allowances */
    double misfit; /* the sum of their squares */
};

/* Each element has its own allowance, so that a large one cannot hide the others. */
static struct difference compare(const double *ours, const double *theirs, const double *allowances,
                                 int64_t count) {
    struct difference difference = {0};
    for (int64_t i = 0; i < count; i++) {
        const double gap = gap_in_allowances(ours[i], theirs[i], allowances[i]);
        difference.error = fmax(difference.error, gap);
        difference.misfit += gap * gap;
    }
    return difference;
}

/* An error for runs that round by chance, whose allowances are wide. Two such runs are equally far
 * from f64, so this counts by how many elements the recorded one is the further. */
static double error_by_count(const double *ours, const double *theirs, const double *in_f64,
                             int64_t count) {
    double differing = 0, lead = 0;
    for (int64_t i = 0; i < count; i++) {
        if (ours[i] == theirs[i])
            continue;
        differing++;
        lead += fabs(theirs[i] - in_f64[i]) > 2 * fabs(ours[i] - in_f64[i]) ? 1 : -1;
    }
    return lead > 0 ? lead / (MOST_DEVIATIONS * sqrt(differing)) : 0;
}

bool flag_of(const struct trace *trace, const struct traced *tensor, const char *flag) {
    const optim_config config = config_at(trace, tensor, 0);
    return field_value(field_named(flag), &config) != 0;
}

static void scale_option(optim_config *config, struct change change) {
    double *value = (double *)(void *)((char *)config + field_named(change.scaled)->offset);
    if (*value == 0)
        *value = change.for_zero;
    else if (change.is_a_beta && *value > 0.5)
        *value = 1 - (1 - *value) * change.factor;
    else
        *value *= change.factor;
}

static optim_config changed_config(const struct trace *trace, const struct traced *tensor,
                                   struct change change, int64_t step) {
    optim_config config = config_at(trace, tensor, step);
    if (change.flag)
        set_field(field_named(change.flag), &config,
                  !field_value(field_named(change.flag), &config));
    if (change.scaled)
        scale_option(&config, change);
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
    step->is_idle = !read_gradient(trace, tensor, index, &step->gradient);
    return !step->is_idle || (trace->version > 1 && step->config.ema_decay > 0);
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
    struct run reference;     /* in f64, on the host */
    struct values now, spare; /* the reference's */
    struct rounding roundings[PRECISIONS];
    struct run *runs; /* for each target in each precision that the trace has */
    int run_count, target_count;
    double *ours, *theirs;
    struct fit fit;
};

static void note(struct finding *finding, const struct traced *tensor, int64_t step, double error) {
    if (!finding->is_compared || error > finding->error) {
        finding->error = error;
        finding->largest_in = tensor;
    }
    finding->is_compared = true;
    if (error > ERROR_BOUND && (finding->first_bad_step == 0 || step < finding->first_bad_step)) {
        finding->first_bad_step = step;
        finding->first_bad_in = tensor;
    }
}

static void judge(struct bench *bench, const struct run *run, enum result result, int64_t point,
                  struct findings *findings) {
    const struct traced *tensor = bench->tensor;
    const enum precision precision = run->is_f64 ? IN_F64 : AS_RECORDED;
    const struct entry *recorded = tensor->results[precision][result];
    if (!recorded)
        return;
    read_numbers(bench->trace, recorded, point * tensor->count, tensor->count, bench->theirs);
    read_result(run, result, bench->ours);
    struct difference difference = compare(
        bench->ours, bench->theirs, bench->roundings[precision].allowances[result], tensor->count);
    if (precision == AS_RECORDED && rounds_by_the_same_chance(tensor, result))
        difference.error =
            fmax(difference.error,
                 error_by_count(bench->ours, bench->theirs, bench->now.of[result], tensor->count));
    note(&findings->of[precision][result], tensor, bench->trace->checkpoints[point],
         difference.error);
    bench->fit.agrees &= difference.error <= ERROR_BOUND;
    bench->fit.last_misfits[precision][result] = difference.misfit;
    bench->fit.misfits[precision][result] +=
        difference.misfit / (double)(bench->trace->checkpoint_count * bench->target_count);
}

static void read_reference(struct bench *bench) {
    for (int k = 0; k < RESULTS; k++)
        read_result(&bench->reference, (enum result)k, bench->now.of[k]);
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
                          .target_count = target_count,
                          .ours = allocate(tensor->count, sizeof(double)),
                          .theirs = allocate(tensor->count, sizeof(double)),
                          .fit.agrees = true};
    for (int k = 0; k < RESULTS; k++) {
        bench.now.of[k] = allocate(tensor->count, sizeof(double));
        bench.spare.of[k] = allocate(tensor->count, sizeof(double));
    }
    read_reference(&bench);
    for (int precision = 0; precision < PRECISIONS; precision++) {
        if (!has_results_in(tensor, (enum precision)precision))
            continue;
        bench.roundings[precision] = start_rounding(tensor, (enum precision)precision, &bench.now);
        for (const struct target *target = targets; target < targets + target_count; target++)
            bench.runs[bench.run_count++] =
                start_run(trace, tensor, target, precision == IN_F64, &config, step_count);
    }
    return bench;
}

static void close_bench(struct bench *bench) {
    for (int i = 0; i < bench->run_count; i++)
        end_run(&bench->runs[i]);
    end_run(&bench->reference);
    for (int k = 0; k < RESULTS; k++) {
        free(bench->now.of[k]);
        free(bench->spare.of[k]);
    }
    for (int precision = 0; precision < PRECISIONS; precision++)
        end_rounding(&bench->roundings[precision]);
    free(bench->runs);
    free(bench->ours);
    free(bench->theirs);
}

static void step_bench(struct bench *bench, const struct traced_step *step) {
    const struct values before = bench->now;
    bench->now = bench->spare;
    bench->spare = before;
    advance_run(&bench->reference, step);
    read_reference(bench);
    for (int precision = 0; precision < PRECISIONS; precision++)
        if (has_results_in(bench->tensor, (enum precision)precision))
            follow_step(&bench->roundings[precision], &bench->reference, step, &before,
                        &bench->now);
    for (int i = 0; i < bench->run_count; i++)
        advance_run(&bench->runs[i], step);
}

struct fit replay_tensor(const struct replay *replay, const struct traced *tensor,
                         struct change change, const struct target *targets, int target_count,
                         struct findings *findings) {
    const struct trace *trace = replay->trace;
    if (tensor->count == 0)
        return (struct fit){.agrees = true};
    struct bench bench = open_bench(replay, tensor, change, targets, target_count);
    struct traced_step step = {.gradient = make_gradient(tensor)};
    for (int64_t point = 0, index = 0; point < trace->checkpoint_count; point++) {
        for (; index < trace->checkpoints[point]; index++)
            if (read_step(replay, tensor, change, index, &step))
                step_bench(&bench, &step);
        for (const struct run *run = bench.runs; run < bench.runs + bench.run_count; run++)
            for (int k = 0; k < RESULTS; k++)
                judge(&bench, run, (enum result)k, point, &findings[run->target - targets]);
    }
    free_gradient(&step.gradient);
    close_bench(&bench);
    return bench.fit;
}
