/* A table with a row for each token. Its gradient is sparse, and only the rows used are stepped. */
#ifndef EXAMPLES_EMBEDDING_H
#define EXAMPLES_EMBEDDING_H

#include "parameter.h"

typedef struct embedding {
    int rows, width;
    optim_dtype dtype; /* OPTIM_F32 or OPTIM_BF16 */
    void *table;       /* [rows][width] */
    bf16 *bf16_grad;   /* [max_tokens][width]; NULL for f32 */
    int64_t id;        /* in the optimizer */
} embedding;

/* Starts uniform within 1. A pass may have up to max_tokens. */
embedding embedding_create(int rows, int width, int max_tokens, optim_dtype dtype, rng *generator);
void embedding_free(embedding *layer);

void embedding_register(embedding *layer, const char *name, optim_optimizer *optimizer);

/* y is [count][width]. */
void embedding_forward(const embedding *layer, int count, const int *tokens, float *y);

/* Hands both arrays to the optimizer, so they must last until its next step. */
void embedding_backward(const embedding *layer, int count, const int *tokens, float *y_grad,
                        optim_optimizer *optimizer);

#endif
