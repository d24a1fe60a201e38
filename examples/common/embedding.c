#include "embedding.h"

#include "check.h"

#include <stdlib.h>
#include <string.h>

embedding embedding_create(int rows, int width, int max_tokens, optim_dtype dtype, rng *generator) {
    int64_t count = (int64_t)rows * width;
    float *values = allocate(count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = rng_uniform(generator, 1);
    embedding layer = {.rows = rows, .width = width, .dtype = dtype, .table = values};
    if (dtype == OPTIM_BF16) {
        layer.table = allocate(count, sizeof(bf16));
        layer.bf16_grad = allocate((int64_t)max_tokens * width, sizeof(bf16));
        bf16_narrow(count, values, layer.table);
        free(values);
    }
    return layer;
}

void embedding_free(embedding *layer) {
    free(layer->table);
    free(layer->bf16_grad);
}

void embedding_register(embedding *layer, const char *name, optim_optimizer *optimizer) {
    const int64_t shape[] = {layer->rows, layer->width};
    optim_tensor tensor = {OPTIM_TENSOR_INIT,        .name = name,
                           .data = layer->table,     .count = shape[0] * shape[1],
                           .shape = shape,           .dims = 2,
                           .dtype = layer->dtype,    .sparsity = OPTIM_SPARSE_LAZY,
                           .row_width = layer->width};
    check(optim_add(optimizer, &tensor, &layer->id));
}

void embedding_forward(const embedding *layer, int count, const int *tokens, float *y) {
    int64_t width = layer->width;
    for (int i = 0; i < count; i++, y += width) {
        int64_t first = tokens[i] * width;
        if (layer->dtype == OPTIM_BF16)
            bf16_widen(width, (const bf16 *)layer->table + first, y);
        else
            memcpy(y, (const float *)layer->table + first, (size_t)width * sizeof *y);
    }
}

/* There is nothing to compute: the optimizer sums the rows of a token that occurs several times. */
void embedding_backward(const embedding *layer, int count, const int *tokens, float *y_grad,
                        optim_optimizer *optimizer) {
    optim_rows rows = {OPTIM_ROWS_INIT, .indices = tokens, .index_type = OPTIM_INDEX_I32,
                       .values = y_grad, .count = count};
    if (layer->dtype == OPTIM_BF16) {
        bf16_narrow((int64_t)count * layer->width, y_grad, layer->bf16_grad);
        rows.values = layer->bf16_grad;
    }
    check(optim_set_rows(optimizer, layer->id, &rows));
}
