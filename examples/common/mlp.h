/* Three linear layers with ReLUs between them, whose outputs are the logits of classes. */
#ifndef EXAMPLES_MLP_H
#define EXAMPLES_MLP_H

#include "linear.h"

enum { LAYERS = 3 };

/* Layer i reads values[i] and writes values[i + 1]. Each has a row for each example of a batch. */
typedef struct mlp {
    linear layers[LAYERS];
    float *values[LAYERS + 1], *grads[LAYERS + 1];
    int *labels;
} mlp;

/* It leaves grads[0] NULL, since only some inputs need a gradient. */
mlp mlp_create(const int widths[LAYERS + 1], int batch, optim_dtype dtype, linear_mode mode,
               rng *generator);
void mlp_free(mlp *net);
void mlp_register(mlp *net, optim_optimizer *optimizer);

typedef struct score {
    double loss; /* summed over the rows */
    int correct; /* the rows whose largest logit is the label's */
} score;

/* From values[0] and the labels. It also writes grads[LAYERS], and fails if training diverges. */
score mlp_forward(mlp *net, int rows);

/* Gives the layers their gradients, and the inputs too if there is a grads[0]. */
void mlp_backward(mlp *net, int rows);

#endif
