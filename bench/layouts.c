/* The speed of every layout that the drop-in's keywords reach, for each byte that it moves, beside
 * the nearest of the most used ones. And that of each pair of moments, beside two in 8 bits. */
#include <stdlib.h>

#include "speed.h"

enum {
    F32,
    F16,
    F16_MASTER,
    BF16,
    BF16_MASTER,
    SPLIT16,
    SPLIT8,
    STOCHASTIC_MASTER,
    STOCHASTIC,
    WEIGHT_KINDS
};
enum { MOMENT_KINDS = 3 };

static const struct {
    const char *name;
    optim_format format;
} moment_kinds[MOMENT_KINDS] = {
    {"f32", OPTIM_FORMAT_FULL}, {"bf16", OPTIM_FORMAT_BF16}, {"8-bit", OPTIM_FORMAT_8BIT}};

static const struct {
    const char *name;
    optim_dtype dtype;
    optim_master master;
    int neighbour[MOMENT_KINDS];
} weight_kinds[WEIGHT_KINDS] = {
    {"f32", OPTIM_F32, OPTIM_MASTER_NONE, {F32, STOCHASTIC, F32}},
    {"f16", OPTIM_F16, OPTIM_MASTER_NONE, {F16_MASTER, STOCHASTIC, STOCHASTIC}},
    {"f16, f32 master", OPTIM_F16, OPTIM_MASTER_F32, {F16_MASTER, STOCHASTIC, F32}},
    {"bf16", OPTIM_BF16, OPTIM_MASTER_NONE, {SPLIT16, STOCHASTIC, STOCHASTIC}},
    {"bf16, f32 master", OPTIM_BF16, OPTIM_MASTER_F32, {BF16_MASTER, STOCHASTIC, F32}},
    {"bf16 split16", OPTIM_BF16, OPTIM_MASTER_SPLIT16, {SPLIT16, STOCHASTIC, SPLIT8}},
    {"bf16 split8", OPTIM_BF16, OPTIM_MASTER_SPLIT8, {SPLIT16, STOCHASTIC, SPLIT8}},
    {"bf16, stochastic master",
     OPTIM_BF16,
     OPTIM_MASTER_F32_STOCHASTIC,
     {BF16_MASTER, STOCHASTIC, F32}},
    {"bf16 stochastic", OPTIM_BF16, OPTIM_MASTER_STOCHASTIC, {SPLIT16, STOCHASTIC, STOCHASTIC}}};

static struct model start_layout(const char *workload, int weights, int moments, bool amsgrad) {
    const struct format format = {.dtype = weight_kinds[weights].dtype,
                                  .master = weight_kinds[weights].master,
                                  .moments = moment_kinds[moments].format};
    struct model model = model_create(workload, &format);
    model_start(&model, amsgrad, ON_THREADS(options.threads));
    return model;
}

/* A step reads the gradients, and reads and writes all else. */
static double bytes_moved(const struct model *model) {
    const optim_memory memory = memory_of(model->optimizer);
    const int64_t weights = model->workload.elements * (model->tensors->dtype == OPTIM_F32 ? 4 : 2);
    return (double)(3 * weights + 2 * (memory.total - memory.overhead));
}

static void time_beside_neighbour(const char *workload, int weights, int moments, bool amsgrad) {
    const int nearest = weight_kinds[weights].neighbour[moments];
    struct model model = start_layout(workload, weights, moments, amsgrad);
    struct model neighbour = start_layout(workload, nearest, moments, amsgrad);
    struct implementation timed[] = {stepping(weight_kinds[weights].name, model.optimizer),
                                     stepping(weight_kinds[nearest].name, neighbour.optimizer)};
    time_rounds(timed, COUNT_OF(timed), options.rounds);

    const double bytes = bytes_moved(&model), seconds = median_seconds(&timed[0]);
    const double time_per_byte = time_ratio(&timed[0], &timed[1]) * bytes_moved(&neighbour) / bytes;
    REPORT_ROW(TEXT("workload", 10, workload), FLAG("amsgrad", amsgrad),
               TEXT("moments", 7, moment_kinds[moments].name), TEXT("weights", 16, timed[0].name),
               NUMBER("ms", 2, 1e3 * seconds), NUMBER("gb_per_s", 1, 1e-9 * bytes / seconds),
               NUMBER("spread_pct", 1, spread_percent(&timed[0])),
               TEXT("neighbour", 16, timed[1].name), NUMBER("time_per_byte", 2, time_per_byte));
    model_destroy(&model);
    model_destroy(&neighbour);
}

void section_layouts(const char *workload) {
    for (int amsgrad = 0; amsgrad <= 1; amsgrad++)
        for (int moments = 0; moments < MOMENT_KINDS; moments++)
            for (int weights = 0; weights < WEIGHT_KINDS; weights++)
                if (weight_kinds[weights].neighbour[moments] != weights)
                    time_beside_neighbour(workload, weights, moments, amsgrad);
}

/* The first is the usual 8-bit step. The library picks the form that suits beta1 and AMSGrad. */
static const struct pair {
    const char *name;
    optim_format moment1, moment2;
    double beta1;
    bool amsgrad, has_f32_grads;
} pairs[] = {
    {"8bit, 8bit", OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT, .beta1 = 0.9},
    {"8bit, 8bit, f32 gradients", OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT, .beta1 = 0.9,
     .has_f32_grads = true},
    {"bf16, 8bit", OPTIM_FORMAT_BF16, OPTIM_FORMAT_8BIT, .beta1 = 0.9},
    {"none, 8bit", OPTIM_FORMAT_NONE, OPTIM_FORMAT_8BIT, .beta1 = 0},
    {"8bit_linear, 8bit", OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT, .beta1 = 0.99},
    {"8bit_linear, 4bit", OPTIM_FORMAT_8BIT, OPTIM_FORMAT_4BIT, .beta1 = 0.99},
    {"4bit, 8bit", OPTIM_FORMAT_4BIT, OPTIM_FORMAT_8BIT, .beta1 = 0.9},
    {"4bit, 4bit", OPTIM_FORMAT_4BIT, OPTIM_FORMAT_4BIT, .beta1 = 0.9},
    {"8bit, 8bit_amsgrad", OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT, .beta1 = 0.9, .amsgrad = true},
    {"8bit_linear, 8bit_amsgrad", OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT, .beta1 = 0.99,
     .amsgrad = true},
    {"4bit, 8bit_amsgrad", OPTIM_FORMAT_4BIT, OPTIM_FORMAT_8BIT, .beta1 = 0.9, .amsgrad = true}};

static struct model start_pair(const char *workload, int weights, const struct pair *pair) {
    const struct format format = {.dtype = weight_kinds[weights].dtype,
                                  .master = weight_kinds[weights].master};
    struct model model = model_create(workload, &format);
    model.config.moment1_format = pair->moment1;
    model.config.moment2_format = pair->moment2;
    model.config.beta1 = pair->beta1;
    for (int i = 0; pair->has_f32_grads && i < model.workload.tensors; i++) {
        optim_tensor *tensor = &model.tensors[i];
        free(tensor->grad);
        tensor->grad = fill_values(allocate(tensor->count, sizeof(float)), tensor->count,
                                   GRADIENT_SCALE, (uint32_t)i);
        tensor->grad_dtype = OPTIM_F32;
    }
    model_start(&model, pair->amsgrad, ON_THREADS(options.threads));
    return model;
}

static void time_pairs(const char *workload, int weights) {
    struct model models[COUNT_OF(pairs)];
    struct implementation timed[COUNT_OF(pairs)];
    for (int i = 0; i < COUNT_OF(pairs); i++) {
        models[i] = start_pair(workload, weights, &pairs[i]);
        timed[i] = stepping(pairs[i].name, models[i].optimizer);
    }
    time_rounds(timed, COUNT_OF(pairs), options.rounds);
    for (int i = 0; i < COUNT_OF(pairs); i++) {
        const double elements = (double)models[i].workload.elements;
        REPORT_ROW(TEXT("workload", 10, workload), TEXT("weights", 16, weight_kinds[weights].name),
                   TEXT("moments", 25, pairs[i].name),
                   NUMBER("ns_per_element", 3, 1e9 * median_seconds(&timed[i]) / elements),
                   NUMBER("spread_pct", 1, spread_percent(&timed[i])),
                   NUMBER("x_8bit", 2, time_ratio(&timed[i], &timed[0])));
        model_destroy(&models[i]);
    }
}

void section_pairs(const char *workload) {
    time_pairs(workload, F32);
    time_pairs(workload, STOCHASTIC);
}
