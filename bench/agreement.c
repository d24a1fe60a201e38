/* A baseline's time means something only if it does the same work as liboptim. */
#include <math.h>

#include "baselines.h"
#include "support.h"

enum { STEPS = 8 };

/* Well above rounding, and well below the effect of the smallest term: the weight decay. */
static const double tolerance = 5e-6;

/* The gradients shrink, so that moment2 falls below moment2_max. */
static void train(struct model *model, void (*step)(void *), void *argument) {
    for (int t = 0; t < STEPS; t++) {
        for (int i = 0; i < model->workload.tensors; i++)
            fill_values(model->tensors[i].grad, model->tensors[i].count,
                        ldexpf(GRADIENT_SCALE, -2 * t), (uint32_t)(1000 * (t + 1) + i));
        step(argument);
    }
}

static void require_close(const char *baseline, const char *buffer, const float *actual,
                          const float *expected, int64_t count) {
    double error = 0, norm = 0;
    for (int64_t i = 0; i < count; i++) {
        error += pow((double)actual[i] - (double)expected[i], 2);
        norm += pow((double)expected[i], 2);
    }
    const double relative = sqrt(error / norm);
    if (!(relative <= tolerance))
        die("%s differs from liboptim by %g in %s", baseline, relative, buffer);
}

void require_same_tensor(const char *baseline, struct span actual, struct span expected) {
    require_close(baseline, "weights", actual.weights, expected.weights, actual.count);
    require_close(baseline, "moment1", actual.moment1, expected.moment1, actual.count);
    require_close(baseline, "moment2", actual.moment2, expected.moment2, actual.count);
    if (expected.moment2_max)
        require_close(baseline, "moment2_max", actual.moment2_max, expected.moment2_max,
                      actual.count);
}

void require_baselines_agree(bool amsgrad, int threads) {
    struct model expected = model_create("mlp");
    model_start(&expected, amsgrad, threads, NULL);
    train(&expected, step_optimizer, expected.optimizer);

    for (int kind = 0; kind < BASELINE_KINDS; kind++) {
        struct model actual = model_create(expected.workload.name);
        model_start(&actual, amsgrad, threads, NULL);
        struct baseline baseline = baseline_create((enum baseline_kind)kind, &actual);
        const struct contender contender = baseline_contender(&baseline);
        train(&actual, contender.run, contender.argument);
        for (int i = 0; i < actual.workload.tensors; i++)
            require_same_tensor(contender.name, actual.tensors[i], expected.tensors[i]);
        baseline_destroy(&baseline);
        model_destroy(&actual);
    }
    model_destroy(&expected);
}
