/* A plan's engine with other tensors in it, through which the backend sees averaged gradients. */
#ifndef DIST_VIEW_H
#define DIST_VIEW_H

#include "dist/buckets.h"

struct view {
    struct engine engine;
    struct work_list work;
    struct device_tensor tensors[BUCKET_TENSORS];
    struct work_item items[BUCKET_TENSORS];
    int64_t grains_before[BUCKET_TENSORS + 1];
    int64_t steps[BUCKET_TENSORS];
    struct sparse_item sparse;
};

/* Takes the plan as it is now, but with this skip flag and without zeroing. The view is empty. */
void open_view(struct view *view, const struct plan *plan, const int32_t *skip);

/* `chunk_sums` has room for what will be measured, if anything is. */
void empty_view(struct view *view, struct chunk_sum *chunk_sums);

/* Adds elements of a tensor. Its step count is left to the caller, since it may come in parts. */
optim_status view_elements(struct view *view, const struct device_tensor *tensor, int64_t first,
                           int64_t count, char *averaged);

/* Puts a tensor with these rows in an empty view, and sorts them. */
optim_status view_rows(struct view *view, struct device_tensor tensor, struct sparse_item *rows);

/* The tensor as it takes an averaged gradient. */
static inline struct device_tensor averaged_tensor(struct device_tensor tensor) {
    tensor.layout.grad = working_dtype(tensor.layout);
    return tensor;
}

optim_status measure_view(struct view *view, optim_measurement *sum);
optim_status apply_view(struct view *view, const optim_measurement *measurement);

#endif
