/* y = x W^T + b, on BLAS. Matrices are row-major, with one row for each example. */
#ifndef EXAMPLES_LINEAR_H
#define EXAMPLES_LINEAR_H

#include "parameter.h"

/* A fused layer has no weight.grad: linear_step_fused steps its weights, and optim_step its bias.
 */
typedef enum linear_mode { LINEAR_KEEPS_GRAD, LINEAR_FUSED } linear_mode;

typedef struct linear {
    int inputs, outputs;
    parameter weight;  /* [outputs][inputs] */
    parameter bias;    /* [outputs] */
    int64_t weight_id; /* in the optimizer */
} linear;

/* Starts as PyTorch's does: uniform within 1 / sqrt(inputs). */
linear linear_create(int inputs, int outputs, optim_dtype dtype, linear_mode mode, rng *generator);
void linear_free(linear *layer);

/* Registers NAME.weight and NAME.bias. */
void linear_register(linear *layer, const char *name, optim_optimizer *optimizer);

void linear_forward(const linear *layer, int rows, const float *x, float *y);

/* The two halves of the backward pass. Each overwrites its result. The first reads the weights that
 * linear_forward used, so it must come before they are stepped. */
void linear_backward_input(const linear *layer, int rows, const float *y_grad, float *x_grad);
void linear_backward_weights(linear *layer, int rows, const float *x, const float *y_grad);

/* Steps a fused layer's weights, making their gradient a tile at a time. */
void linear_step_fused(const linear *layer, int rows, const float *x, const float *y_grad,
                       optim_optimizer *optimizer);

#endif
