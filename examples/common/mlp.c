#include "mlp.h"

#include "check.h"

#include <math.h>
#include <stdlib.h>

mlp mlp_create(const int widths[LAYERS + 1], int batch, optim_dtype dtype, linear_mode mode,
               rng *generator) {
    mlp net = {.labels = allocate(batch, sizeof(int))};
    net.values[0] = allocate((int64_t)batch * widths[0], sizeof(float));
    for (int i = 1; i <= LAYERS; i++) {
        net.layers[i - 1] = linear_create(widths[i - 1], widths[i], dtype, mode, generator);
        net.values[i] = allocate((int64_t)batch * widths[i], sizeof(float));
        net.grads[i] = allocate((int64_t)batch * widths[i], sizeof(float));
    }
    return net;
}

void mlp_free(mlp *net) {
    for (int i = 0; i < LAYERS; i++)
        linear_free(&net->layers[i]);
    for (int i = 0; i <= LAYERS; i++) {
        free(net->values[i]);
        free(net->grads[i]);
    }
    free(net->labels);
}

void mlp_register(mlp *net, optim_optimizer *optimizer) {
    static const char *const names[LAYERS] = {"hidden1", "hidden2", "output"};
    for (int i = 0; i < LAYERS; i++)
        linear_register(&net->layers[i], names[i], optimizer);
}

/* The pragmas make the loops vectorize at -O2; a branch on a random sign is slow. */

static void relu_forward(int64_t count, float *values) {
#ifdef _OPENMP
#pragma omp simd
#endif
    for (int64_t i = 0; i < count; i++)
        values[i] = values[i] < 0 ? 0 : values[i];
}

static void relu_backward(int64_t count, const float *outputs, float *grad) {
#ifdef _OPENMP
#pragma omp simd
#endif
    for (int64_t i = 0; i < count; i++) {
        float passed = grad[i];
        grad[i] = outputs[i] > 0 ? passed : 0;
    }
}

/* Subnormal gradients slow BLAS down, and a probability of e^-40 is as good as none. */
static const float LOWEST_EXPONENT = -40;

/* Also writes the gradient of the mean loss. Both matrices are [rows][classes]. */
static score cross_entropy(int rows, int classes, const float *logits, const int *labels,
                           float *grad) {
    score total = {0};
    for (int row = 0; row < rows; row++, logits += classes, grad += classes) {
        int best = 0;
        for (int i = 1; i < classes; i++)
            if (logits[i] > logits[best])
                best = i;
        /* Measured from the largest logit, no exponential overflows. */
        float sum = 0;
        for (int i = 0; i < classes; i++) {
            float exponent = logits[i] - logits[best];
            grad[i] = exponent < LOWEST_EXPONENT ? 0 : expf(exponent);
            sum += grad[i];
        }
        for (int i = 0; i < classes; i++)
            grad[i] = (grad[i] / sum - (float)(i == labels[row])) / (float)rows;
        total.loss += (double)(logf(sum) + (logits[best] - logits[labels[row]]));
        total.correct += best == labels[row];
    }
    return total;
}

score mlp_forward(mlp *net, int rows) {
    for (int i = 0; i < LAYERS; i++) {
        if (i > 0)
            relu_forward((int64_t)rows * net->layers[i].inputs, net->values[i]);
        linear_forward(&net->layers[i], rows, net->values[i], net->values[i + 1]);
    }
    score result = cross_entropy(rows, net->layers[LAYERS - 1].outputs, net->values[LAYERS],
                                 net->labels, net->grads[LAYERS]);
    if (!isfinite(result.loss))
        fail("training diverged; try a lower --lr");
    return result;
}

void mlp_backward(mlp *net, int rows) {
    for (int i = LAYERS - 1; i >= 0; i--) {
        linear *layer = &net->layers[i];
        if (i > 0 || net->grads[0])
            linear_backward_input(layer, rows, net->grads[i + 1], net->grads[i]);
        if (i > 0)
            relu_backward((int64_t)rows * layer->inputs, net->values[i], net->grads[i]);
        linear_backward_weights(layer, rows, net->values[i], net->grads[i + 1]);
    }
}
