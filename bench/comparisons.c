/* The sections that race contenders against the stream limit. */
#include "baselines.h"
#include "isas.h"
#include "sections.h"
#include "stream_limit.h"
#include "timings.h"

typedef void race_function(const struct model *model, struct schedule schedule);

/* Races on each workload, without and with AMSGrad, on one thread and on all. */
static void race_everywhere(const struct settings *settings, const struct names *defaults,
                            race_function *race) {
    const struct names *workloads = settings->workloads.count ? &settings->workloads : defaults;
    for (int i = 0; i < workloads->count; i++) {
        struct model model = model_create(workloads->of[i]);
        for (int amsgrad = 0; amsgrad <= 1; amsgrad++)
            for (int all = 0; all <= (settings->threads > 1); all++) {
                model_start(&model, amsgrad, all ? settings->threads : 1, NULL);
                race(&model, settings->schedule);
            }
        model_destroy(&model);
    }
}

static void race_baselines(const struct model *model, struct schedule schedule) {
    struct baseline baselines[BASELINE_KINDS];
    struct contender field[1 + BASELINE_KINDS] = {
        optimizer_contender("liboptim", model->optimizer)};
    require_baselines_agree(model->config.amsgrad, model->threads);
    for (int kind = 0; kind < BASELINE_KINDS; kind++) {
        baselines[kind] = baseline_create((enum baseline_kind)kind, model);
        field[1 + kind] = baseline_contender(&baselines[kind]);
    }
    race_stream_limit(model, field, COUNT_OF(field), schedule);
    for (int kind = 0; kind < BASELINE_KINDS; kind++)
        baseline_destroy(&baselines[kind]);
}

void section_workloads(const struct settings *settings) {
    static const struct names workloads = {5, {"gpt2", "resnet50", "mlp", "2000x512", "1x1024000"}};
    begin_timings("workloads", "liboptim, two baselines and the stream limit");
    race_everywhere(settings, &workloads, race_baselines);
}

static void race_alone(const struct model *model, struct schedule schedule) {
    const struct contender library = optimizer_contender("liboptim", model->optimizer);
    race_stream_limit(model, &library, 1, schedule);
}

void section_sweep(const struct settings *settings) {
    static const struct names sizes = {9,
                                       {"1x512", "1x2048", "1x8192", "1x32768", "1x131072",
                                        "1x524288", "1x2097152", "1x8388608", "1x33554432"}};
    begin_timings("sweep", "from the L1 cache to DRAM, at 16 bytes an element or 20 with AMSGrad");
    race_everywhere(settings, &sizes, race_alone);
}

static void race_isas(const struct model *model, struct schedule schedule) {
    struct contender field[MAX_ISAS];
    const int count =
        isa_contenders_create(model->optimizer, model->workload.tensors, model->threads, field);
    race_stream_limit(model, field, count, schedule);
    isa_contenders_destroy(field, count);
}

void section_isas(const struct settings *settings) {
    static const struct names workloads = {3, {"1x1024", "mlp", "resnet50"}};
    begin_timings("isas", "liboptim on each instruction set that this CPU has");
    race_everywhere(settings, &workloads, race_isas);
}
