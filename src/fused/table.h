/* A checked tensor as every backend sees it, and how a list of them is cut up. */
#ifndef FUSED_TABLE_H
#define FUSED_TABLE_H

#include "fused/shared.h"

/* The buffers that hold a value for each element. */
enum buffer { WEIGHTS, GRAD, MOMENT1, MOMENT2, MOMENT2_MAX, BUFFER_KINDS };

struct buffers {
    char *of[BUFFER_KINDS];
};

/* Which buffers an update uses, and how they are stored. A hot loop makes this a constant. */
struct layout {
    uint8_t weights; /* an optim_dtype, never the default */
    bool amsgrad;
};

struct slot {
    struct buffers buffers; /* NULL where absent; the gradient is the work item's */
    int64_t *step;
    int64_t count;
    double lr_scale;
    int32_t group;
    struct layout layout;
};

/* A tensor's part in one step. Small and apart from the slot, since it may change every step. */
struct work_item {
    void *grad;
    int32_t slot;
    int32_t first_chunk;
};

SHARED int dtype_bytes(int dtype) {
    return dtype == OPTIM_F64 ? 8 : 4;
}

/* 0 for a buffer that the layout does not use. */
SHARED int element_bytes(struct layout layout, int buffer) {
    if (buffer == MOMENT2_MAX && !layout.amsgrad)
        return 0;
    return dtype_bytes(layout.weights);
}

SHARED bool is_written(struct layout layout, int buffer) {
    return element_bytes(layout, buffer) && buffer != GRAD;
}

SHARED bool same_layout(struct layout a, struct layout b) {
    return a.weights == b.weights && a.amsgrad == b.amsgrad;
}

SHARED struct buffers advanced(struct buffers buffers, struct layout layout, int64_t elements) {
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++)
        if (element_bytes(layout, b))
            buffers.of[b] += elements * element_bytes(layout, b);
    return buffers;
}

/* The buffers of an item from element `first` on. The tensor must not be empty. */
SHARED struct buffers buffers_from(const struct slot *slot, const struct work_item *item,
                                   int64_t first) {
    struct buffers buffers = slot->buffers;
    buffers.of[GRAD] = (char *)item->grad;
    return advanced(buffers, slot->layout, first);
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
