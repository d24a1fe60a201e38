/* A checked tensor as every backend sees it. */
#ifndef FUSED_TENSOR_H
#define FUSED_TENSOR_H

#include "fused/layout.h"
#include "fused/noise.h"

/* A place in a tensor. */
struct buffers {
    char *of[BUFFER_KINDS];
    uint64_t noise_position; /* of that element */
};

struct device_tensor {
    struct buffers buffers; /* NULL where absent; the gradient is a slice's */
    int64_t *step;
    float *float_step; /* the caller's, or NULL */
    double *factors;   /* see fused/factors.h; NULL if the moments are stored as they are */
    int64_t *row_steps;
    double *norm_average;           /* see fused/clipping.h */
    double *ema_stamps, *ema_clock; /* see fused/ema.h */
    optim_measurement *measurement; /* the caller's, or NULL */
    char *grad_sum;                 /* see fused/grad_sum.h */
    int64_t count;
    int64_t row_width;
    double lr_scale;
    int32_t group;
    int16_t sparsity;        /* an optim_sparsity */
    bool stamps_rows;        /* whether it has stamps while it has an ema */
    uint8_t grad_sum_format; /* an optim_format; 0 if it holds no gradient */
    struct layout layout;
};

SHARED bool is_lazy(const struct device_tensor *tensor) {
    return tensor->sparsity >= OPTIM_SPARSE_LAZY;
}

SHARED bool holds_grad(const struct device_tensor *tensor) {
    return tensor->grad_sum_format != 0;
}

/* The base of the block that holds element `i`. */
SHARED uint8_t *base_of(const struct buffers *at, int moment, int64_t i) {
    return (uint8_t *)at->of[bases_of(moment)] + (uint64_t)i / BLOCK_ELEMENTS;
}

SHARED struct buffers advanced(struct buffers buffers, struct layout layout, int64_t elements) {
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++)
        if (uses(layout, b))
            buffers.of[b] += offset_of_element(layout, b, elements);
    buffers.noise_position += (uint64_t)elements;
    return buffers;
}

/* A tensor's weights and state from element `first` on. It must not be empty. */
SHARED struct buffers buffers_from(const struct device_tensor *tensor, int64_t first) {
    struct layout layout = tensor->layout;
    layout.grad = NO_GRAD;
    return advanced(tensor->buffers, layout, first);
}

#endif
