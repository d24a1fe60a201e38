/* Allocating and freeing the state of an optimizer's tensors. */
#ifndef CORE_STATE_H
#define CORE_STATE_H

#include "core/plan.h"

/* Gives a tensor zeroed state of the optimizer's own, or changes nothing. */
optim_status allocate_state(struct heap *heap, struct device_tensor *tensor,
                            struct host_tensor *host);
void release_state(struct heap *heap, struct host_tensor *host);

/* Undoes allocate_state. */
void take_state_back(struct heap *heap, struct device_tensor *tensor, struct host_tensor *host);

/* The same for moment2_max alone, when AMSGrad is turned on or off. */
optim_status allocate_maximum(struct heap *heap, struct device_tensor *tensor,
                              struct host_tensor *host);
void release_maximum(struct heap *heap, struct host_tensor *host);

/* Gives one buffer an allocation of its own, and points the tensor at it. */
optim_status allocate_apart(struct heap *heap, struct device_tensor *tensor, int buffer,
                            struct allocation *allocation);

/* Where that buffer starts in its allocation. */
void *state_in(const struct allocation *allocation, const struct device_tensor *tensor, int buffer);

static inline bool has_state(const struct device_tensor *tensor) {
    return tensor->step != NULL;
}

#endif
