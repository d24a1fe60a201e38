/* The speed targets, each measured on all threads, without and with AMSGrad. */
#include <float.h>
#include <math.h>

#include "report.h"
#include "sections.h"
#include "stream_limit.h"
#include "timings.h"

static const double least_stream_share = 0.95;
static const double most_small_tensor_cost = 1.3;
static const double most_tiny_gradient_cost = 1.1;

struct verdict {
    const char *target, *workload;
    bool amsgrad;
    double measured;
    double at_least, at_most; /* one is NaN */
};

struct verdicts {
    int count;
    struct verdict of[32];
};

static void record(struct verdicts *verdicts, struct verdict verdict) {
    if (verdicts->count == COUNT_OF(verdicts->of))
        die("too many targets");
    verdicts->of[verdicts->count++] = verdict;
}

static void measure_stream_share(const struct settings *settings, const char *workload,
                                 struct verdicts *verdicts) {
    struct model model = model_create(workload);
    for (int amsgrad = 0; amsgrad <= 1; amsgrad++) {
        model_start(&model, amsgrad, settings->threads, NULL);
        const struct contender library = optimizer_contender("liboptim", model.optimizer);
        const double share = race_stream_limit(&model, &library, 1, settings->schedule);
        record(verdicts, (struct verdict){"share of the stream limit", workload, amsgrad, share,
                                          least_stream_share, (double)NAN});
    }
    model_destroy(&model);
}

static void measure_small_tensors(const struct settings *settings, const char *workload,
                                  struct verdicts *verdicts) {
    struct model models[] = {model_create(workload), model_create("1x1024000")};
    for (int amsgrad = 0; amsgrad <= 1; amsgrad++) {
        struct contender field[COUNT_OF(models)];
        for (int i = 0; i < COUNT_OF(models); i++) {
            model_start(&models[i], amsgrad, settings->threads, NULL);
            field[i] = optimizer_contender("liboptim", models[i].optimizer);
        }
        take_turns(field, COUNT_OF(field), settings->schedule);
        for (int i = 0; i < COUNT_OF(models); i++)
            report_timing(&models[i], &field[i], (double)NAN);
        record(verdicts, (struct verdict){"time over one tensor", workload, amsgrad,
                                          time_ratio(&field[0], &field[1]), (double)NAN,
                                          most_small_tensor_cost});
    }
    for (int i = 0; i < COUNT_OF(models); i++)
        model_destroy(&models[i]);
}

/* The sizes of gradients, and of the moments that a long run of such gradients leaves. */
static const struct regime {
    const char *name, *target;
    float grad, moment1, moment2;
} regimes[] = {
    {"normal gradients", NULL, GRADIENT_SCALE, GRADIENT_SCALE, (GRADIENT_SCALE * GRADIENT_SCALE)},
    /* The moments have decayed to either side of the smallest normal number. */
    {"zero gradients", "zero gradients over normal", 0, 8 * FLT_MIN, FLT_MIN},
    {"subnormal gradients", "subnormal gradients over normal", 1e-40F, 1e-40F, 0},
    {"subnormal squares", "subnormal squares over normal", 1e-20F, 1e-20F, 1e-40F}};

struct model_in_regime {
    const struct model *model;
    const struct regime *regime;
};

/* All regimes use the same buffers, so that only the values differ. */
static void enter_regime(void *argument) {
    const struct model_in_regime *in = argument;
    uint32_t seed = 0;
    for (int t = 0; t < in->model->workload.tensors; t++) {
        const struct span tensor = in->model->tensors[t];
        fill_values(tensor.weights, tensor.count, WEIGHT_SCALE, seed++);
        fill_values(tensor.grad, tensor.count, in->regime->grad, seed++);
        fill_values(tensor.moment1, tensor.count, in->regime->moment1, seed++);
        fill_values(tensor.moment2, tensor.count, in->regime->moment2, seed++);
        for (int64_t i = 0; i < tensor.count; i++) {
            tensor.moment2[i] = fabsf(tensor.moment2[i]);
            if (tensor.moment2_max)
                tensor.moment2_max[i] = tensor.moment2[i];
        }
    }
}

static void step_in_regime(void *argument) {
    const struct model_in_regime *in = argument;
    step_optimizer(in->model->optimizer);
}

/* The workload should fit the cache, or waiting for memory would hide slow arithmetic. */
static void measure_tiny_gradients(const struct settings *settings, const char *workload,
                                   struct verdicts *verdicts) {
    struct model model = model_create(workload);
    for (int amsgrad = 0; amsgrad <= 1; amsgrad++) {
        struct model_in_regime cases[COUNT_OF(regimes)];
        struct contender field[COUNT_OF(regimes)];
        model_start(&model, amsgrad, settings->threads, NULL);
        for (int i = 0; i < COUNT_OF(regimes); i++) {
            cases[i] = (struct model_in_regime){&model, &regimes[i]};
            field[i] = (struct contender){.name = regimes[i].name,
                                          .run = step_in_regime,
                                          .prepare = enter_regime,
                                          .argument = &cases[i]};
        }
        take_turns(field, COUNT_OF(field), settings->schedule);
        for (int i = 0; i < COUNT_OF(regimes); i++)
            report_timing(&model, &field[i], (double)NAN);
        for (int i = 1; i < COUNT_OF(regimes); i++)
            record(verdicts, (struct verdict){regimes[i].target, workload, amsgrad,
                                              time_ratio(&field[i], &field[0]), (double)NAN,
                                              most_tiny_gradient_cost});
    }
    model_destroy(&model);
}

static void report_verdicts(const struct verdicts *verdicts) {
    static const struct column columns[] = {{"target", TEXT, 31, 0},    {"workload", TEXT, 8, 0},
                                            {"amsgrad", FLAG, 7, 0},    {"measured", NUMBER, 8, 3},
                                            {"at_least", NUMBER, 8, 2}, {"at_most", NUMBER, 7, 2},
                                            {"result", TEXT, 0, 0},     {0}};
    report_table("targets", "medians of the ratios within each round", columns);
    for (const struct verdict *v = verdicts->of; v < verdicts->of + verdicts->count; v++) {
        const bool met = v->measured >= v->at_least || v->measured <= v->at_most;
        report_row((union cell[]){{.text = v->target},
                                  {.text = v->workload},
                                  {.flag = v->amsgrad},
                                  {.number = v->measured},
                                  {.number = v->at_least},
                                  {.number = v->at_most},
                                  {.text = met ? "met" : "missed"}});
    }
}

void section_targets(const struct settings *settings) {
    static const struct {
        const char *workload;
        void (*measure)(const struct settings *, const char *, struct verdicts *);
    } targets[] = {{"gpt2", measure_stream_share},
                   {"resnet50", measure_stream_share},
                   {"2000x512", measure_small_tensors},
                   {"mlp", measure_tiny_gradients}};
    struct verdicts verdicts = {0};
    begin_timings("target_timings", "the times behind the targets");
    for (int i = 0; i < COUNT_OF(targets); i++)
        if (is_chosen(&settings->workloads, targets[i].workload))
            targets[i].measure(settings, targets[i].workload, &verdicts);
    report_verdicts(&verdicts);
}
