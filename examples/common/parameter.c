#include "parameter.h"

#include "check.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { QUIET_NAN = 0x7fc0 };

void bf16_widen(int64_t count, const bf16 *from, float *to) {
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits = (uint32_t)from[i] << 16;
        memcpy(&to[i], &bits, sizeof bits);
    }
}

void bf16_narrow(int64_t count, const float *from, bf16 *to) {
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &from[i], sizeof bits);
        bits += 0x7fff + (bits >> 16 & 1);
        /* The carry could turn a NaN into a number. */
        to[i] = isnan(from[i]) ? QUIET_NAN : (bf16)(bits >> 16);
    }
}

parameter parameter_create(int64_t count, optim_dtype dtype, float bound, rng *generator) {
    parameter weights = {.count = count, .values = allocate(count, sizeof(float))};
    for (int64_t i = 0; i < count; i++)
        weights.values[i] = rng_uniform(generator, bound);
    if (dtype == OPTIM_BF16) {
        weights.bf16_values = allocate(count, sizeof(bf16));
        bf16_narrow(count, weights.values, weights.bf16_values);
    }
    return weights;
}

void parameter_allocate_grad(parameter *weights) {
    weights->grad = allocate(weights->count, sizeof(float));
    if (weights->bf16_values)
        weights->bf16_grad = allocate(weights->count, sizeof(bf16));
}

void parameter_free(parameter *weights) {
    free(weights->values);
    free(weights->grad);
    free(weights->bf16_values);
    free(weights->bf16_grad);
}

optim_tensor parameter_tensor(const parameter *weights) {
    if (weights->bf16_values)
        return (optim_tensor){OPTIM_TENSOR_INIT, .data = weights->bf16_values,
                              .grad = weights->bf16_grad, .count = weights->count,
                              .dtype = OPTIM_BF16};
    return (optim_tensor){OPTIM_TENSOR_INIT, .data = weights->values, .grad = weights->grad,
                          .count = weights->count, .dtype = OPTIM_F32};
}

void parameter_widen_values(const parameter *weights) {
    if (weights->bf16_values)
        bf16_widen(weights->count, weights->bf16_values, weights->values);
}

void parameter_narrow_grad(const parameter *weights) {
    if (weights->bf16_grad)
        bf16_narrow(weights->count, weights->grad, weights->bf16_grad);
}
