/* AdamW as one would write it without liboptim, with the same buffers, threads and balance. The
 * build compiles it for the host CPU, with vectors and fused multiply-adds. */
#include <cblas.h>

#include "speed.h"

enum { CHECKED_STEPS = 8 };

/* What is the same for every element of a step. */
struct factors {
    float decay, beta1, gain1, beta2, gain2, step_size, correction2, eps;
};

static struct factors factors_at(const optim_config *config, int64_t step) {
    return (struct factors){.decay = (float)(1 - config->lr * config->weight_decay),
                            .beta1 = (float)config->beta1,
                            .gain1 = (float)(1 - config->beta1),
                            .beta2 = (float)config->beta2,
                            .gain2 = (float)(1 - config->beta2),
                            .step_size =
                                (float)(config->lr / (1 - pow(config->beta1, (double)step))),
                            .correction2 = (float)(1 / sqrt(1 - pow(config->beta2, (double)step))),
                            .eps = (float)config->eps};
}

static inline __attribute__((always_inline)) void
plain_update(float *restrict p, const float *restrict g, float *restrict m, float *restrict v,
             float *restrict vmax, int64_t count, struct factors f) {
    for (int64_t i = 0; i < count; i++) {
        m[i] = f.beta1 * m[i] + f.gain1 * g[i];
        v[i] = f.beta2 * v[i] + f.gain2 * g[i] * g[i];
        float u = v[i];
        if (vmax)
            vmax[i] = u = u > vmax[i] ? u : vmax[i];
        p[i] = f.decay * p[i] - f.step_size * m[i] / (sqrtf(u) * f.correction2 + f.eps);
    }
}

static void plain_loop(const struct span *spans, int count, const void *argument) {
    const struct factors *f = argument;
    for (const struct span *s = spans; s < spans + count; s++)
        if (s->moment2_max)
            plain_update(s->weights, s->grad, s->moment1, s->moment2, s->moment2_max, s->count, *f);
        else
            plain_update(s->weights, s->grad, s->moment1, s->moment2, NULL, s->count, *f);
}

/* A chunk stays in the L1 cache from call to call, and is too small for OpenBLAS to thread. */
enum { CHUNK_ELEMENTS = 1024 };

/* y = a x + b y. These two calls are faster than OpenBLAS's saxpby. */
static void blend(int count, float a, const float *x, float b, float *y) {
    cblas_sscal(count, b, y, 1);
    cblas_saxpy(count, a, x, 1, y, 1);
}

/* BLAS has no elementwise maximum, root or quotient, and its elementwise product (sbmv with no
 * bands) is far slower than a loop, so C fills those gaps. */
static void openblas_update(struct span chunk, struct factors f) {
    _Alignas(LINE_BYTES) float scratch[CHUNK_ELEMENTS];
    const int count = (int)chunk.count;
    const float *v = chunk.moment2;
    float *vmax = chunk.moment2_max;

    blend(count, f.gain1, chunk.grad, f.beta1, chunk.moment1);
    for (int i = 0; i < count; i++)
        scratch[i] = chunk.grad[i] * chunk.grad[i];
    blend(count, f.gain2, scratch, f.beta2, chunk.moment2);
    if (vmax)
        for (int i = 0; i < count; i++)
            vmax[i] = v[i] > vmax[i] ? v[i] : vmax[i];
    const float *u = vmax ? vmax : v;
    for (int i = 0; i < count; i++)
        // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a baseline's spans have moments
        scratch[i] = chunk.moment1[i] / (sqrtf(u[i]) * f.correction2 + f.eps);
    blend(count, -f.step_size, scratch, f.decay, chunk.weights);
}

static void openblas_calls(const struct span *spans, int count, const void *argument) {
    const struct factors *f = argument;
    for (const struct span *s = spans; s < spans + count; s++)
        for (int64_t first = 0; first < s->count; first += CHUNK_ELEMENTS)
            openblas_update(span_part(*s, first, smaller(CHUNK_ELEMENTS, s->count - first)), *f);
}

/* Both baselines carry on from the state of a model's optimizer. */
struct baseline {
    optim_config config;
    struct partition partition;
    int64_t steps;
};

static void step_baseline(struct baseline *baseline, span_loop *loop) {
    const struct factors factors = factors_at(&baseline->config, ++baseline->steps);
    partition_run(&baseline->partition, loop, &factors);
}

static void step_plain_c(void *baseline) {
    step_baseline(baseline, plain_loop);
}

static void step_openblas(void *baseline) {
    step_baseline(baseline, openblas_calls);
}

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

/* The model has just been started, and so has taken one step. */
static struct baseline baseline_on(const struct model *model) {
    return (struct baseline){model->config, partition_create(model, model->threads, INT64_MAX), 1};
}

/* A baseline's time means something only if it does the same work as liboptim. */
static void check_baseline(const struct implementation *checked, bool amsgrad, int threads) {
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

void time_baselines(const struct model *model) {
    struct baseline baseline = baseline_on(model);
    struct implementation timed[3 + KEPT_STREAMS] = {
        stepping("liboptim", model->optimizer),
        {"plain C", step_plain_c, .argument = &baseline},
        {"OpenBLAS", step_openblas, .argument = &baseline}};
    check_baseline(&timed[1], model->config.amsgrad, model->threads);
    check_baseline(&timed[2], model->config.amsgrad, model->threads);
    time_beside_streams(model, timed, 3);
    partition_destroy(&baseline.partition);
}

/* A step's fixed cost depends on t, so that is kept to what training has. */
enum { FIRST_TIMED_STEP = 1000, LAST_TIMED_STEP = 20000 };

struct short_run {
    optim_optimizer *optimizer;
    struct baseline baseline;
    int64_t steps;
};

static void step_liboptim_in_range(void *argument) {
    struct short_run *run = argument;
    if (++run->steps > LAST_TIMED_STEP)
        require(optim_set_step_count(run->optimizer, 0, run->steps = FIRST_TIMED_STEP));
    step_optimizer(run->optimizer);
}

static void step_plain_c_in_range(void *argument) {
    struct baseline *baseline = &((struct short_run *)argument)->baseline;
    if (baseline->steps >= LAST_TIMED_STEP)
        baseline->steps = FIRST_TIMED_STEP;
    step_plain_c(baseline);
}

void section_plain(const char *workload) {
    struct model model = model_create(workload, F32_FORMAT);
    for (int amsgrad = 0; amsgrad <= 1; amsgrad++) {
        model_start(&model, amsgrad, ON_THREADS(1));
        struct short_run run = {model.optimizer, baseline_on(&model), 1};
        struct implementation timed[] = {{"liboptim", step_liboptim_in_range, .argument = &run},
                                         {"plain C", step_plain_c_in_range, .argument = &run}};
        time_rounds(timed, COUNT_OF(timed), options.rounds);
        REPORT_ROW(TEXT("workload", 10, workload), FLAG("amsgrad", amsgrad),
                   NUMBER("liboptim_ns", 0, 1e9 * median_seconds(&timed[0])),
                   NUMBER("plain_ns", 0, 1e9 * median_seconds(&timed[1])),
                   NUMBER("x_plain", 2, time_ratio(&timed[1], &timed[0])));
        partition_destroy(&run.baseline.partition);
    }
    model_destroy(&model);
}
