/* A baseline's time means something only if it does the same work as liboptim. */

#include "speed.h"

enum { CHECKED_STEPS = 8 };

/* Well above rounding, and well below the effect of the smallest term: the weight decay. */
static const double tolerance = 5e-6;

static void require_close(const char *name, const char *buffer, const float *actual,
                          const float *expected, int64_t count) {
    double error = 0, norm = 0;
    for (int64_t i = 0; i < count; i++) {
        error += pow((double)actual[i] - (double)expected[i], 2);
        norm += pow((double)expected[i], 2);
    }
    if (!(sqrt(error / norm) <= tolerance))
        fail("%s differs from liboptim by %g in %s", name, sqrt(error / norm), buffer);
}

void require_agreement(const char *name, const struct model *actual, const struct model *expected) {
    for (int i = 0; i < actual->workload.tensors; i++) {
        const struct span a = span_of(actual, i), b = span_of(expected, i);
        require_close(name, "weights", a.weights, b.weights, a.count);
        require_close(name, "moment1", a.moment1, b.moment1, a.count);
        require_close(name, "moment2", a.moment2, b.moment2, a.count);
        if (b.moment2_max)
            require_close(name, "moment2_max", a.moment2_max, b.moment2_max, a.count);
    }
}

struct baseline baseline_on(const struct model *model) {
    return (struct baseline){model->config, partition_create(model, model->threads, INT64_MAX), 1};
}

void check_baseline(const struct implementation *checked, bool amsgrad, int threads) {
    struct model actual = model_create("mlp", F32_FORMAT);
    struct model expected = model_create("mlp", F32_FORMAT);
    model_start(&actual, amsgrad, ON_THREADS(threads));
    model_start(&expected, amsgrad, ON_THREADS(threads));
    struct baseline baseline = baseline_on(&actual);
    for (int t = 0; t < CHECKED_STEPS; t++) {
        /* The gradients shrink, so that moment2 falls below moment2_max. */
        const float scale = ldexpf(GRADIENT_SCALE, -2 * t);
        for (int i = 0; i < actual.workload.tensors; i++) {
            const uint32_t seed = (uint32_t)(1000 * (t + 1) + i);
            fill_values(actual.tensors[i].grad, actual.tensors[i].count, scale, seed);
            fill_values(expected.tensors[i].grad, expected.tensors[i].count, scale, seed);
        }
        checked->step(&baseline);
        step_optimizer(expected.optimizer);
    }
    require_agreement(checked->name, &actual, &expected);
    partition_destroy(&baseline.partition);
    model_destroy(&actual);
    model_destroy(&expected);
}
