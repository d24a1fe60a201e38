/* Held gradients: the sum that a tensor keeps, and one pass into it. A slice whose gradient is a
 * sum is a whole tensor. */
#ifndef FUSED_GRAD_SUM_H
#define FUSED_GRAD_SUM_H

#include "fused/slice.h"

/* As a gradient's. */
SHARED uint8_t sum_dtype_of(const struct device_tensor *tensor) {
    if (tensor->grad_sum_format == OPTIM_FORMAT_FULL)
        return working_dtype(tensor->layout);
    return tensor->grad_sum_format == OPTIM_FORMAT_BF16 ? (uint8_t)OPTIM_BF16 : (uint8_t)CODED_GRAD;
}

/* Consecutive elements from the start of a block. Unlike a step's arithmetic, their additions keep
 * subnormals, as those of a framework do. */
struct addition {
    char *sum, *grad;
    uint8_t *bases; /* of a coded sum */
    int64_t count;
    uint32_t noise_position;
    uint8_t sum_dtype, grad_dtype;
    bool overwrites, zeroes_grad;
};

/* Its noise lacks pass_noise, which only the device can work out. */
SHARED struct addition addition_of(const struct device_tensor *tensor, const struct slice *slice,
                                   bool zeroes_grad) {
    const struct addition whole = {tensor->grad_sum,
                                   (char *)slice->grad,
                                   (uint8_t *)tensor->grad_sum + tensor->count,
                                   tensor->count,
                                   (uint32_t)tensor->buffers.noise_position,
                                   sum_dtype_of(tensor),
                                   (uint8_t)slice->grad_dtype,
                                   slice->pass == 0,
                                   zeroes_grad};
    return whole;
}

/* With any bases. */
SHARED int64_t bytes_of_sum(int dtype, int64_t count) {
    return count * grad_bytes(dtype) + (dtype == CODED_GRAD ? divide_up(count, BLOCK_ELEMENTS) : 0);
}

SHARED struct addition part_of_addition(struct addition all, int64_t first, int64_t count) {
    all.sum += first * grad_bytes(all.sum_dtype);
    all.grad += first * dtype_bytes(all.grad_dtype);
    all.bases += (uint64_t)first / BLOCK_ELEMENTS;
    all.count = count;
    all.noise_position += (uint32_t)first;
    return all;
}

/* Each pass of each step has phases of its own, which are not those of the update. */
SHARED uint32_t pass_noise(uint64_t seed, int64_t t, int32_t pass) {
    return (uint32_t)scrambled(mixed(mixed(seed, (uint64_t)t), (uint64_t)pass));
}

#endif
