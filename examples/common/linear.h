/* y = x W^T + b, on BLAS. Matrices are row-major, with one row for each example. */
#ifndef EXAMPLES_LINEAR_H
#define EXAMPLES_LINEAR_H

#include "rng.h"

#include <optim.h>

typedef struct linear {
    int inputs, outputs;
    float *weight, *weight_grad; /* [outputs][inputs] */
    float *bias, *bias_grad;     /* [outputs] */
} linear;

/* Starts as PyTorch's does: uniform within 1 / sqrt(inputs). */
linear linear_create(int inputs, int outputs, rng *generator);
void linear_free(linear *layer);

/* Registers NAME.weight and NAME.bias. */
void linear_register(const linear *layer, const char *name, optim_optimizer *optimizer);

void linear_forward(const linear *layer, int rows, const float *x, float *y);

/* The two halves of the backward pass. Each overwrites its result. The first reads the weights, so
 * it must come before they are stepped. */
void linear_backward_input(const linear *layer, int rows, const float *y_grad, float *x_grad);
void linear_backward_weights(linear *layer, int rows, const float *x, const float *y_grad);

#endif
