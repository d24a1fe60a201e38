#include "embedding.h"

#include "check.h"

#include <stdlib.h>
#include <string.h>

embedding embedding_create(int rows, int width, rng *generator) {
    int64_t count = (int64_t)rows * width;
    embedding layer = {.rows = rows, .width = width, .table = allocate(count, sizeof(float))};
    for (int64_t i = 0; i < count; i++)
        layer.table[i] = rng_uniform(generator, 1);
    return layer;
}

void embedding_free(embedding *layer) {
    free(layer->table);
}

void embedding_register(embedding *layer, const char *name, optim_optimizer *optimizer) {
    const int64_t shape[] = {layer->rows, layer->width};
    optim_tensor tensor = {OPTIM_TENSOR_INIT,
                           .name = name,
                           .data = layer->table,
                           .count = shape[0] * shape[1],
                           .shape = shape,
                           .dims = 2,
                           .sparsity = OPTIM_SPARSE_LAZY,
                           .row_width = layer->width};
    check(optim_add(optimizer, &tensor, &layer->id));
}

void embedding_forward(const embedding *layer, int count, const int *tokens, float *y) {
    size_t width = (size_t)layer->width;
    for (int i = 0; i < count; i++, y += width)
        memcpy(y, layer->table + (size_t)tokens[i] * width, width * sizeof *y);
}

/* There is nothing to compute: the optimizer sums the rows of a token that occurs several times. */
void embedding_backward(const embedding *layer, int count, const int *tokens, float *y_grad,
                        optim_optimizer *optimizer) {
    optim_rows rows = {OPTIM_ROWS_INIT, .indices = tokens, .index_type = OPTIM_INDEX_I32,
                       .values = y_grad, .count = count};
    check(optim_set_rows(optimizer, layer->id, &rows));
}
