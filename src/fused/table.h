/* A checked tensor as every backend sees it, and how a list of them is cut up. */
#ifndef FUSED_TABLE_H
#define FUSED_TABLE_H

#include "fused/shared.h"

/* The buffers that hold a value for each element. */
enum buffer { WEIGHTS, GRAD, MOMENT1, MOMENT2, MOMENT2_MAX, MASTER, BUFFER_KINDS };

struct buffers {
    char *of[BUFFER_KINDS];
};

/* As a gradient's dtype: there is no buffer, and every element is zero. */
enum { NO_GRAD = OPTIM_DTYPE_DEFAULT };

/* Which buffers an update uses, and how they are stored. No field has its default value. A hot loop
 * makes this a constant. */
struct layout {
    uint8_t weights; /* an optim_dtype */
    uint8_t grad;    /* an optim_dtype, or NO_GRAD */
    uint8_t master;  /* an optim_master */
    bool amsgrad;
};

struct slot {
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

/* A tensor's part in one step. Small and apart from the slot, since it may change every step. */
struct work_item {
    void *grad;
    int32_t slot;
    int32_t first_chunk;
};

SHARED int dtype_bytes(int dtype) {
    if (dtype == OPTIM_F16 || dtype == OPTIM_BF16)
        return 2;
    return dtype == OPTIM_F64 ? 8 : 4;
}

/* That of the arithmetic. */
SHARED uint8_t working_dtype(struct layout layout) {
    return layout.weights == OPTIM_F64 ? OPTIM_F64 : OPTIM_F32;
}

/* 0 for a buffer that the layout does not use. */
SHARED int element_bytes(struct layout layout, int buffer) {
    switch (buffer) {
    case WEIGHTS:
        return dtype_bytes(layout.weights);
    case GRAD:
        return layout.grad == NO_GRAD ? 0 : dtype_bytes(layout.grad);
    case MASTER:
        return layout.master == OPTIM_MASTER_F32 ? 4 : 0;
    default:
        return buffer == MOMENT2_MAX && !layout.amsgrad ? 0 : dtype_bytes(working_dtype(layout));
    }
}

SHARED bool is_written(struct layout layout, int buffer, bool zeroes_grad) {
    return element_bytes(layout, buffer) && (buffer != GRAD || zeroes_grad);
}

SHARED bool same_layout(struct layout a, struct layout b) {
    return a.weights == b.weights && a.grad == b.grad && a.master == b.master &&
           a.amsgrad == b.amsgrad;
}

/* Weights and gradient of one dtype. The loops are specialized for some of these. */
SHARED struct layout uniform_layout(int dtype, int master, bool amsgrad) {
    const struct layout layout = {(uint8_t)dtype, (uint8_t)dtype, (uint8_t)master, amsgrad};
    return layout;
}

SHARED struct buffers advanced(struct buffers buffers, struct layout layout, int64_t elements) {
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++)
        if (element_bytes(layout, b))
            buffers.of[b] += elements * element_bytes(layout, b);
    return buffers;
}

/* A tensor's buffers from element `first` on. It must not be empty. `grad` may be NULL. */
SHARED struct buffers buffers_from(const struct slot *slot, void *grad, int64_t first) {
    struct layout layout = slot->layout;
    struct buffers buffers = slot->buffers;
    buffers.of[GRAD] = (char *)grad;
    if (!grad)
        layout.grad = NO_GRAD;
    return advanced(buffers, layout, first);
}

enum {
    /* The work of one GPU block. */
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
