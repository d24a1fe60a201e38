/* The kernels refine a GPU's approximate root and reciprocal themselves, and flush in hardware.
 * These hold that to the host's correctly rounded results, over far more values than a trace has.
 */
#include <float.h>

#include "gpu/fixture.h"
#include "support/random.h"

/* On a card this is every fraction, with an even and an odd exponent. */
static int64_t value_count(void) {
    struct cudaDeviceProp properties;
    CUDA_OK(cudaGetDeviceProperties(&properties, 0));
    return strstr(properties.name, "Emulated") ? 1 << 18 : 1 << 24;
}

static float flushed(double x) {
    return fabs(x) < FLT_MIN ? (float)(0 * x) : (float)x;
}

/* With these settings and zero gradients, both moments halve, and then p = -m / sqrt(v). */
static void expect_quotients(float *m, float *v, int64_t count) {
    const size_t bytes = (size_t)count * sizeof(float);
    optim_config config = base_config();
    config.lr = 1;
    config.beta1 = config.beta2 = 0.5;
    config.eps = 0;
    config.no_bias_correction = true;
    optim_tensor tensor = {OPTIM_TENSOR_INIT,
                           .count = count,
                           .data = make_buffer(bytes, 0),
                           .grad = make_buffer(bytes, 0),
                           .moment1 = make_copy(m, bytes),
                           .moment2 = make_copy(v, bytes),
                           .step = make_buffer(sizeof(int64_t), 0)};
    step_once(DENSE, config, &tensor, 1);
    float *p = make_scratch(bytes);
    to_host(p, tensor.data, bytes);
    for (int64_t i = 0; i < count; i++) {
        /* A quotient of floats that is rounded to a double first still rounds correctly. */
        const float wanted = flushed((double)(-m[i] / 2) / sqrtf(v[i] / 2));
        if (p[i] != wanted)
            fail_at(__FILE__, __LINE__, "m %a and v %a give %a, not %a", m[i], v[i], p[i], wanted);
    }
}

Test(arithmetic, roots_and_quotients_are_correctly_rounded_down_to_the_smallest_values) {
    static const int exponents[][2] = {{0, 0},     {-125, -125}, {-125, 0},
                                       {-100, 50}, {30, -30},    {0, 0}};
    const int64_t count = value_count();
    uint64_t seed = 1;
    for (int round = 0; round < LENGTH(exponents); round++) {
        float *m = make_scratch((size_t)count * sizeof *m),
              *v = make_scratch((size_t)count * sizeof *v);
        for (int64_t i = 0; i < count; i++) {
            const int64_t spread = 0xffffff - i * 0x9e3779 % (1 << 24); /* each value once */
            v[i] =
                ldexpf((float)(1 << 23 | spread), exponents[round][1] - 23 + (int)(spread >> 23));
            m[i] = (float)random_magnitude(&seed, exponents[round][0], exponents[round][0] + 1);
            if (round == LENGTH(exponents) - 1)
                m[i] = 1; /* over a root of all ones, the hardest quotient */
        }
        expect_quotients(m, v, count);
        release_buffers();
    }
}
