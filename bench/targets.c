/* The speed targets, each measured on all threads, without and with AMSGrad. */
#include <float.h>

#include "speed.h"

static const double least_stream_share = 0.95;
static const double most_small_tensor_cost = 1.3;
static const double most_tiny_gradient_cost = 1.1;

/* They are kept for a table of their own, after that of the times. */
static int verdict_count;
static struct verdict {
    const char *target, *workload;
    bool amsgrad;
    double measured, at_least, at_most;
} verdicts[32];

static void record(const char *target, const struct model *model, double measured, double at_least,
                   double at_most) {
    if (verdict_count == COUNT_OF(verdicts))
        fail("too many targets");
    verdicts[verdict_count++] = (struct verdict){
        target, model->workload.name, model->config.amsgrad, measured, at_least, at_most};
}

static void measure_stream_share(const struct model *model) {
    struct implementation timed[1 + KEPT_STREAMS] = {stepping("liboptim", model->optimizer)};
    const double share = time_beside_streams(model, timed, 1);
    record("share of the stream limit", model, share, least_stream_share, NO_NUMBER);
}

static void measure_ema(const char *workload) {
    if (!is_listed(options.workloads, workload))
        return;
    struct model model = model_create(workload, F32_FORMAT);
    model.config.ema_decay = 0.999;
    model_start(&model, false, ON_THREADS(options.threads));
    struct implementation timed[1 + KEPT_STREAMS] = {
        stepping("liboptim with ema", model.optimizer)};
    record("the same with an ema", &model, time_beside_streams(&model, timed, 1),
           least_stream_share, NO_NUMBER);
    model_destroy(&model);
}

static void measure_small_tensors(const struct model *model) {
    struct model single = model_create("1x1024000", F32_FORMAT);
    model_start(&single, model->config.amsgrad, ON_THREADS(model->threads));
    struct implementation timed[] = {stepping("liboptim", model->optimizer),
                                     stepping("liboptim", single.optimizer)};
    time_rounds(timed, COUNT_OF(timed), options.rounds);
    report_timing(model, &timed[0], NO_NUMBER);
    report_timing(&single, &timed[1], NO_NUMBER);
    const double cost = time_ratio(&timed[0], &timed[1]);
    record("time over one tensor", model, cost, NO_NUMBER, most_small_tensor_cost);
    model_destroy(&single);
}

/* The sizes of gradients, and of the moments that a long run of such gradients leaves. */
struct regime {
    const char *name, *target;
    float grad, moment1, moment2;
    const struct model *model; /* the same for all, so that only the values differ */
};

static void enter_regime(void *argument) {
    const struct regime *regime = argument;
    uint32_t seed = 0;
    for (int t = 0; t < regime->model->workload.tensors; t++) {
        const struct span tensor = span_of(regime->model, t);
        fill_values(tensor.weights, tensor.count, WEIGHT_SCALE, seed++);
        fill_values(tensor.grad, tensor.count, regime->grad, seed++);
        fill_values(tensor.moment1, tensor.count, regime->moment1, seed++);
        fill_values(tensor.moment2, tensor.count, regime->moment2, seed++);
        for (int64_t i = 0; i < tensor.count; i++) {
            tensor.moment2[i] = fabsf(tensor.moment2[i]);
            if (tensor.moment2_max)
                tensor.moment2_max[i] = tensor.moment2[i];
        }
    }
}

static void step_in_regime(void *regime) {
    step_optimizer(((const struct regime *)regime)->model->optimizer);
}

/* The workload should fit the cache, or waiting for memory would hide slow arithmetic. */
static void measure_tiny_gradients(const struct model *model) {
    const float normal = GRADIENT_SCALE;
    struct regime regimes[] = {
        {"normal gradients", NULL, normal, normal, normal * normal, model},
        /* The moments have decayed to either side of the smallest normal number. */
        {"zero gradients", "zero gradients over normal", 0, 8 * FLT_MIN, FLT_MIN, model},
        {"subnormal gradients", "subnormal gradients over normal", 1e-40F, 1e-40F, 0, model},
        {"subnormal squares", "subnormal squares over normal", 1e-20F, 1e-20F, 1e-40F, model}};
    struct implementation timed[COUNT_OF(regimes)];
    for (int i = 0; i < COUNT_OF(regimes); i++)
        timed[i] = (struct implementation){regimes[i].name, step_in_regime, &regimes[i],
                                           .prepare = enter_regime};
    time_rounds(timed, COUNT_OF(timed), options.rounds);
    for (int i = 0; i < COUNT_OF(regimes); i++) {
        report_timing(model, &timed[i], NO_NUMBER);
        const double cost = time_ratio(&timed[i], &timed[0]);
        if (regimes[i].target)
            record(regimes[i].target, model, cost, NO_NUMBER, most_tiny_gradient_cost);
    }
}

static void measure_if_chosen(const char *workload, model_benchmark *measure) {
    if (is_listed(options.workloads, workload))
        in_each_setting(workload, options.threads, measure);
}

void section_targets(const char *no_workload) {
    (void)no_workload;
    report_table("target_timings", "the times behind the targets");
    measure_if_chosen("gpt2", measure_stream_share);
    measure_if_chosen("resnet50", measure_stream_share);
    measure_ema("gpt2");
    measure_ema("resnet50");
    measure_if_chosen("2000x512", measure_small_tensors);
    measure_if_chosen("mlp", measure_tiny_gradients);

    report_table("targets", "medians of the ratios within each round");
    for (const struct verdict *v = verdicts; v < verdicts + verdict_count; v++)
        REPORT_ROW(TEXT("target", 31, v->target), TEXT("workload", 8, v->workload),
                   FLAG("amsgrad", v->amsgrad), NUMBER("measured", 3, v->measured),
                   NUMBER("at_least", 2, v->at_least), NUMBER("at_most", 2, v->at_most),
                   RESULT(v->measured >= v->at_least || v->measured <= v->at_most));
}
