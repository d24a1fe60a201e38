#include "linear.h"

#include "check.h"

#include <cblas.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static float *random_floats(int64_t count, float bound, rng *generator) {
    float *values = allocate(count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = rng_uniform(generator, bound);
    return values;
}

linear linear_create(int inputs, int outputs, linear_mode mode, rng *generator) {
    int64_t count = (int64_t)inputs * outputs;
    float bound = 1 / sqrtf((float)inputs);
    linear layer = {.inputs = inputs, .outputs = outputs};
    layer.weight = random_floats(count, bound, generator);
    layer.bias = random_floats(outputs, bound, generator);
    layer.weight_grad = mode == LINEAR_FUSED ? NULL : allocate(count, sizeof(float));
    layer.bias_grad = allocate(outputs, sizeof(float));
    return layer;
}

void linear_free(linear *layer) {
    free(layer->weight);
    free(layer->weight_grad);
    free(layer->bias);
    free(layer->bias_grad);
}

void linear_register(linear *layer, const char *name, optim_optimizer *optimizer) {
    const int64_t shape[] = {layer->outputs, layer->inputs};
    char full_name[128];
    optim_tensor tensor = {OPTIM_TENSOR_INIT, .name = full_name, .shape = shape};

    snprintf(full_name, sizeof full_name, "%s.weight", name);
    tensor.data = layer->weight;
    tensor.grad = layer->weight_grad;
    tensor.count = shape[0] * shape[1];
    tensor.dims = 2;
    check(optim_add(optimizer, &tensor, &layer->weight_id));

    snprintf(full_name, sizeof full_name, "%s.bias", name);
    tensor.data = layer->bias;
    tensor.grad = layer->bias_grad;
    tensor.count = shape[0];
    tensor.dims = 1;
    check(optim_add(optimizer, &tensor, NULL));
}

void linear_forward(const linear *layer, int rows, const float *x, float *y) {
    for (int64_t row = 0; row < rows; row++)
        memcpy(y + row * layer->outputs, layer->bias, (size_t)layer->outputs * sizeof *y);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, rows, layer->outputs, layer->inputs, 1, x,
                layer->inputs, layer->weight, layer->inputs, 1, y, layer->outputs);
}

void linear_backward_input(const linear *layer, int rows, const float *y_grad, float *x_grad) {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, rows, layer->inputs, layer->outputs, 1,
                y_grad, layer->outputs, layer->weight, layer->inputs, 0, x_grad, layer->inputs);
}

void linear_backward_weights(linear *layer, int rows, const float *x, const float *y_grad) {
    if (layer->weight_grad)
        cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, layer->outputs, layer->inputs, rows, 1,
                    y_grad, layer->outputs, x, layer->inputs, 0, layer->weight_grad, layer->inputs);
    memset(layer->bias_grad, 0, (size_t)layer->outputs * sizeof(float));
    for (int64_t row = 0; row < rows; row++)
        cblas_saxpy(layer->outputs, 1, y_grad + row * layer->outputs, 1, layer->bias_grad, 1);
}

void linear_step_fused(const linear *layer, int rows, const float *x, const float *y_grad,
                       optim_optimizer *optimizer) {
    optim_linear pass = {OPTIM_LINEAR_INIT,
                         .sgemm = cblas_sgemm,
                         .inputs = x,
                         .output_grads = y_grad,
                         .batch = rows,
                         .in_features = layer->inputs,
                         .out_features = layer->outputs};
    check(optim_apply_linear(optimizer, layer->weight_id, &pass));
}
