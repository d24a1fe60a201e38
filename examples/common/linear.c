#include "linear.h"

#include "check.h"

#include <cblas.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

linear linear_create(int inputs, int outputs, optim_dtype dtype, linear_mode mode, rng *generator) {
    float bound = 1 / sqrtf((float)inputs);
    linear layer = {.inputs = inputs, .outputs = outputs};
    layer.weight = parameter_create((int64_t)inputs * outputs, dtype, bound, generator);
    layer.bias = parameter_create(outputs, dtype, bound, generator);
    if (mode == LINEAR_KEEPS_GRAD)
        parameter_allocate_grad(&layer.weight);
    parameter_allocate_grad(&layer.bias);
    return layer;
}

void linear_free(linear *layer) {
    parameter_free(&layer->weight);
    parameter_free(&layer->bias);
}

void linear_register(linear *layer, const char *name, optim_optimizer *optimizer) {
    const int64_t shape[] = {layer->outputs, layer->inputs};
    optim_tensor weight = parameter_tensor(&layer->weight), bias = parameter_tensor(&layer->bias);
    char full_name[128];
    weight.name = bias.name = full_name;
    weight.shape = bias.shape = shape;
    weight.dims = 2;
    bias.dims = 1;

    snprintf(full_name, sizeof full_name, "%s.weight", name);
    check(optim_add(optimizer, &weight, &layer->weight_id));
    snprintf(full_name, sizeof full_name, "%s.bias", name);
    check(optim_add(optimizer, &bias, NULL));
}

void linear_forward(const linear *layer, int rows, const float *x, float *y) {
    parameter_widen_values(&layer->weight);
    parameter_widen_values(&layer->bias);
    for (int64_t row = 0; row < rows; row++)
        memcpy(y + row * layer->outputs, layer->bias.values, (size_t)layer->outputs * sizeof *y);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, rows, layer->outputs, layer->inputs, 1, x,
                layer->inputs, layer->weight.values, layer->inputs, 1, y, layer->outputs);
}

void linear_backward_input(const linear *layer, int rows, const float *y_grad, float *x_grad) {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, rows, layer->inputs, layer->outputs, 1,
                y_grad, layer->outputs, layer->weight.values, layer->inputs, 0, x_grad,
                layer->inputs);
}

void linear_backward_weights(linear *layer, int rows, const float *x, const float *y_grad) {
    if (layer->weight.grad)
        cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, layer->outputs, layer->inputs, rows, 1,
                    y_grad, layer->outputs, x, layer->inputs, 0, layer->weight.grad, layer->inputs);
    memset(layer->bias.grad, 0, (size_t)layer->outputs * sizeof(float));
    for (int64_t row = 0; row < rows; row++)
        cblas_saxpy(layer->outputs, 1, y_grad + row * layer->outputs, 1, layer->bias.grad, 1);
    parameter_narrow_grad(&layer->weight);
    parameter_narrow_grad(&layer->bias);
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
