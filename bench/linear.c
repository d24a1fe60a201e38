/* Stepping a linear layer tile by tile, against making its whole gradient and then stepping. */
#include <cblas.h>
#include <stdlib.h>

#include "speed.h"

enum { FEATURES = 4096, TARGET_BATCH = 32, CHECKED_STEPS = 2 };

static const char layer_workload[] = "1x16777216"; /* FEATURES squared */
static const double least_speed = 1.3;

struct layer {
    struct model whole, tiled;
    optim_linear backward;
};

static void step_whole(void *argument) {
    const struct layer *layer = argument;
    const optim_linear *backward = &layer->backward;
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, FEATURES, FEATURES, (int)backward->batch,
                1, backward->output_grads, FEATURES, backward->inputs, FEATURES, 0,
                layer->whole.tensors->grad, FEATURES);
    step_optimizer(layer->whole.optimizer);
}

static void step_in_tiles(void *argument) {
    const struct layer *layer = argument;
    require(optim_apply_linear(layer->tiled.optimizer, 0, &layer->backward));
}

static void time_at_batch(int batch) {
    const int64_t count = (int64_t)batch * FEATURES;
    float *inputs = allocate(count, sizeof(float)), *output_grads = allocate(count, sizeof(float));
    fill_values(inputs, count, 1, 100);
    fill_values(output_grads, count, GRADIENT_SCALE / sqrtf((float)batch), 101);
    struct layer layer = {model_create(layer_workload, F32_FORMAT),
                          model_create(layer_workload, F32_FORMAT),
                          {OPTIM_LINEAR_INIT, .sgemm = cblas_sgemm, .inputs = inputs,
                           .output_grads = output_grads, .batch = batch, .in_features = FEATURES,
                           .out_features = FEATURES}};
    model_start(&layer.whole, false, ON_THREADS(options.threads));
    model_start(&layer.tiled, false, ON_THREADS(options.threads));
    require(optim_set_grad(layer.tiled.optimizer, 0, NULL));
    for (int step = 0; step < CHECKED_STEPS; step++) {
        step_whole(&layer);
        step_in_tiles(&layer);
    }
    require_agreement("sgemm then Adam", &layer.whole, &layer.tiled);

    struct implementation timed[] = {{.step = step_whole, .argument = &layer},
                                     {.step = step_in_tiles, .argument = &layer}};
    time_rounds(timed, COUNT_OF(timed), options.rounds);
    const double speed = time_ratio(&timed[0], &timed[1]);
    const double at_least = batch == TARGET_BATCH ? least_speed : NO_NUMBER;
    REPORT_ROW(NUMBER("batch", 0, batch), NUMBER("threads", 0, options.threads),
               NUMBER("sgemm_then_adam_ms", 2, 1e3 * median_seconds(&timed[0])),
               NUMBER("apply_linear_ms", 2, 1e3 * median_seconds(&timed[1])),
               NUMBER("spread_pct", 1, fmax(spread_percent(&timed[0]), spread_percent(&timed[1]))),
               NUMBER("speed", 2, speed), NUMBER("at_least", 2, at_least),
               batch == TARGET_BATCH ? RESULT(speed >= at_least) : NO_RESULT);
    model_destroy(&layer.whole);
    model_destroy(&layer.tiled);
    free(inputs);
    free(output_grads);
}

void section_linear(const char *no_workload) {
    (void)no_workload;
    const int batches[] = {8, TARGET_BATCH, 128}, blas_threads = openblas_get_num_threads();
    openblas_set_num_threads(options.threads);
    for (int i = 0; i < COUNT_OF(batches); i++)
        time_at_batch(batches[i]);
    openblas_set_num_threads(blas_threads);
}
