/* Between the caller's description of a tensor and the library's two descriptors. */
#ifndef CORE_TENSORS_DESCRIBE_H
#define CORE_TENSORS_DESCRIBE_H

#include "core/tensors/host_tensor.h"

/* The most that one step can cover. It also keeps every size in bytes far from overflow. */
#if SIZE_MAX > UINT32_MAX
#define MOST_ELEMENTS ((int64_t)INT32_MAX * CHUNK_ELEMENTS)
#else
#define MOST_ELEMENTS ((int64_t)INT32_MAX / 16)
#endif

/* Checks all of a tensor but its buffers, and gives a descriptor without them. */
optim_status check_description(const optim_tensor *given, const optim_config *config,
                               struct device_tensor *tensor);

/* Checks a tensor by itself, with the config of its group. `host` borrows its name and shape. */
optim_status check_tensor(const optim_tensor *given, const optim_config *config, int64_t id,
                          bool needs_state, struct device_tensor *tensor, struct host_tensor *host);

/* Either of `dense` and `rows` may be NULL, or both. */
optim_status check_gradient(const struct device_tensor *tensor, int64_t max_rows, void *dense,
                            const optim_rows *rows, struct gradient *gradient);

void *given_state(const optim_tensor *given, const struct state_kind *kind);

/* Checks a buffer of the caller's for a kind that the tensor has, and points the tensor at it. */
optim_status take_given_state(struct device_tensor *tensor, const struct state_kind *kind,
                              void *memory);

/* check_pointer for weights and state, and for a gradient. It may ask a driver, so it is apart from
 * check_tensor. */
optim_status check_tensor_pointers(const struct device *device, const struct device_tensor *tensor);
optim_status check_gradient_pointers(const struct device *device,
                                     const struct device_tensor *tensor,
                                     const struct gradient *gradient);

/* Looks at the step count and the factors if that needs no wait. The pointers have been checked. */
optim_status check_scalars(const struct device *device, const struct device_tensor *tensor);
optim_status check_factors(const double stored[FACTORS]);

/* The way back. */
optim_tensor description_of(const struct device_tensor *tensor, const struct host_tensor *host);
optim_layout layout_report_of(const struct device_tensor *tensor);

#endif
