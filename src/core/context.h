/* A device, shared by the caller and the optimizers on it. */
#ifndef CORE_CONTEXT_H
#define CORE_CONTEXT_H

#include "core/optimizer.h"

optim_status count_devices_of(optim_backend backend, int32_t *count);

optim_status context_create(const optim_context_options *options, optim_context **context);
optim_status context_destroy(optim_context *context);

/* For an optimizer. The context is freed with its last reference. */
void context_retain(optim_context *context);
optim_status context_release(optim_context *context);

optim_status context_set_threads(optim_context *context, int32_t threads);
optim_status context_set_stream(optim_context *context, void *stream);
optim_status context_allocate_pinned(optim_context *context, size_t bytes, void **memory);
optim_status context_release_pinned(optim_context *context, void *memory, size_t bytes);
optim_context_info context_info(const optim_context *context);
const struct device *context_device(const optim_context *context);

/* It has the list of the latest kernel call. */
optim_optimizer *context_kernel_optimizer(optim_context *context);

#endif
