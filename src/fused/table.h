/* A checked tensor as every backend sees it, and how a list of them is cut up. */
#ifndef FUSED_TABLE_H
#define FUSED_TABLE_H

#include "fused/layout.h"
#include "fused/noise.h"

/* A place in a tensor. */
struct buffers {
    char *of[BUFFER_KINDS];
    uint64_t noise_position; /* of that element */
};

struct device_tensor {
    struct buffers buffers; /* NULL where absent; the gradient is the work item's */
    int64_t *step;
    int64_t *row_steps;
    int64_t count;
    int64_t row_width;
    double lr_scale;
    int32_t group;
    int32_t sparsity; /* an optim_sparsity */
    struct layout layout;
};

/* A tensor's part in one step. Small and apart from the tensor, since it may change every step. */
struct work_item {
    void *grad;
    int32_t id;
    int32_t first_chunk;
};

SHARED struct buffers advanced(struct buffers buffers, struct layout layout, int64_t elements) {
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++)
        if (uses(layout, b))
            buffers.of[b] += offset_of_element(layout, b, elements);
    buffers.noise_position += (uint64_t)elements;
    return buffers;
}

/* A tensor's buffers from element `first` on. It must not be empty. `grad` may be NULL. */
SHARED struct buffers buffers_from(const struct device_tensor *tensor, void *grad, int64_t first) {
    struct layout layout = tensor->layout;
    struct buffers buffers = tensor->buffers;
    buffers.of[GRAD] = (char *)grad;
    if (!grad)
        layout.grad = NO_GRAD;
    return advanced(buffers, layout, first);
}

enum {
    /* The unit in which the norm is summed. */
    CHUNK_ELEMENTS = 8192,
    /* The unit in which CPU threads share a list: whole cache lines of every format. */
    GRAIN_ELEMENTS = 64
};

/* An empty tensor gets a chunk too, so that its step count advances. */
SHARED int64_t chunks_in(int64_t elements) {
    return elements == 0 ? 1 : divide_up(elements, CHUNK_ELEMENTS);
}

/* The extra grain stands for the cost of starting on a tensor. */
SHARED int64_t grains_in(int64_t elements) {
    return divide_up(elements, GRAIN_ELEMENTS) + 1;
}

#endif
