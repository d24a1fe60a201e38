/* What a backend is asked to measure or update, and how a list of that is cut up. */
#ifndef FUSED_SLICE_H
#define FUSED_SLICE_H

#include "fused/tensor.h"

/* Consecutive elements of one tensor, with a dense gradient. It has no padding, so that two can be
 * compared as bytes. */
struct slice {
    void *grad;    /* starts with that of element `first` */
    int64_t first; /* at the start of a block */
    int64_t count;
    int32_t slot;
    int32_t first_chunk;
    int32_t grad_dtype; /* f64 exactly if the weights are */
    union {
        int32_t advances; /* the step count, which only a tensor's last slice of a step may do */
        int32_t pass;     /* in a list that is added to sums: how many this one has had */
    };
};

SHARED struct layout with_grad_dtype(struct layout layout, int dtype) {
    layout.grad = (uint8_t)dtype;
    return layout;
}

/* `at` starts as the tensor's buffers. */
SHARED void move_to_slice(struct buffers *at, const struct device_tensor *tensor,
                          const struct slice *slice) {
    if (slice->first > 0)
        *at = buffers_from(tensor, slice->first);
    at->of[GRAD] = (char *)slice->grad;
}

SHARED struct buffers buffers_of_slice(const struct device_tensor *tensor,
                                       const struct slice *slice) {
    struct buffers at = tensor->buffers;
    move_to_slice(&at, tensor, slice);
    return at;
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
