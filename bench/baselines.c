/* AdamW as one would write it without liboptim, with the same buffers, threads and balance. The
 * build compiles it for the host CPU, with vectors and fused multiply-adds. */
#include <cblas.h>

#include "speed.h"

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
        scratch[i] = chunk.moment1[i] / (sqrtf(u[i]) * f.correction2 + f.eps);
    blend(count, -f.step_size, scratch, f.decay, chunk.weights);
}

static void openblas_calls(const struct span *spans, int count, const void *argument) {
    const struct factors *f = argument;
    for (const struct span *s = spans; s < spans + count; s++)
        for (int64_t first = 0; first < s->count; first += CHUNK_ELEMENTS)
            openblas_update(span_part(*s, first, smaller(CHUNK_ELEMENTS, s->count - first)), *f);
}

static void step_baseline(struct baseline *baseline, span_loop *loop) {
    const struct factors factors = factors_at(&baseline->config, ++baseline->steps);
    partition_run(&baseline->partition, loop, &factors);
}

void step_plain_c(void *baseline) {
    step_baseline(baseline, plain_loop);
}

void step_openblas(void *baseline) {
    step_baseline(baseline, openblas_calls);
}
