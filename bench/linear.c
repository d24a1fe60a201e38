/* Stepping a linear layer tile by tile, against making its whole gradient and then stepping. */
#include <cblas.h>
#include <math.h>
#include <stdlib.h>

#include "baselines.h"
#include "report.h"
#include "sections.h"

enum { FEATURES = 4096, TARGET_BATCH = 32, CHECKED_STEPS = 2 };

static const char layer_workload[] = "1x16777216"; /* FEATURES squared */
static const double least_speed = 1.3;

struct layer {
    struct model model;
    const optim_linear *backward;
};

static void step_whole(void *argument) {
    const struct layer *layer = argument;
    const optim_linear *backward = layer->backward;
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, FEATURES, FEATURES, (int)backward->batch,
                1, backward->output_grads, FEATURES, backward->inputs, FEATURES, 0,
                layer->model.tensors[0].grad, FEATURES);
    step_optimizer(layer->model.optimizer);
}

static void step_in_tiles(void *argument) {
    const struct layer *layer = argument;
    require(optim_apply_linear(layer->model.optimizer, 0, layer->backward));
}

static void report_race(int batch, int threads, const struct contender *whole,
                        const struct contender *tiled) {
    const double speed = time_ratio(whole, tiled);
    const bool has_target = batch == TARGET_BATCH;
    const char *result = speed >= least_speed ? "met" : "missed";
    report_row((union cell[]){{.number = batch},
                              {.number = threads},
                              {.number = 1e3 * median_seconds(whole)},
                              {.number = 1e3 * median_seconds(tiled)},
                              {.number = 100 * fmax(spread(whole), spread(tiled))},
                              {.number = speed},
                              {.number = has_target ? least_speed : (double)NAN},
                              {.text = has_target ? result : "-"}});
}

static void race_at_batch(int batch, const struct settings *settings) {
    const int64_t count = (int64_t)batch * FEATURES;
    float *inputs = allocate(count, sizeof(float)), *output_grads = allocate(count, sizeof(float));
    fill_values(inputs, count, 1, 100);
    fill_values(output_grads, count, GRADIENT_SCALE / sqrtf((float)batch), 101);
    const optim_linear backward = {OPTIM_LINEAR_INIT,       .sgemm = cblas_sgemm,
                                   .inputs = inputs,        .output_grads = output_grads,
                                   .batch = batch,          .in_features = FEATURES,
                                   .out_features = FEATURES};

    struct layer whole = {model_create(layer_workload), &backward};
    struct layer tiled = {model_create(layer_workload), &backward};
    model_start(&whole.model, false, settings->threads, NULL);
    model_start(&tiled.model, false, settings->threads, NULL);
    require(optim_set_grad(tiled.model.optimizer, 0, NULL));
    struct contender field[] = {
        {.name = "sgemm then Adam", .run = step_whole, .argument = &whole},
        {.name = "optim_apply_linear", .run = step_in_tiles, .argument = &tiled}};

    for (int step = 0; step < CHECKED_STEPS; step++) {
        step_whole(&whole);
        step_in_tiles(&tiled);
    }
    require_same_tensor(field[0].name, whole.model.tensors[0], tiled.model.tensors[0]);
    take_turns(field, COUNT_OF(field), settings->schedule);
    report_race(batch, settings->threads, &field[0], &field[1]);

    model_destroy(&whole.model);
    model_destroy(&tiled.model);
    free(inputs);
    free(output_grads);
}

void section_linear(const struct settings *settings) {
    static const struct column columns[] = {{"batch", NUMBER, 5, 0},
                                            {"threads", NUMBER, 7, 0},
                                            {"sgemm_then_adam_ms", NUMBER, 18, 2},
                                            {"apply_linear_ms", NUMBER, 15, 2},
                                            {"spread_pct", NUMBER, 10, 1},
                                            {"speed", NUMBER, 5, 2},
                                            {"at_least", NUMBER, 8, 2},
                                            {"result", TEXT, 0, 0},
                                            {0}};
    static const int batches[] = {8, TARGET_BATCH, 128};
    const int blas_threads = openblas_get_num_threads();
    openblas_set_num_threads(settings->threads);
    report_table("linear", "a 4096 x 4096 layer, from its inputs and output gradients", columns);
    for (int i = 0; i < COUNT_OF(batches); i++)
        race_at_batch(batches[i], settings);
    openblas_set_num_threads(blas_threads);
}
