/* A device, shared by the caller and the optimizers on it. */
#ifndef CORE_CONTEXT_H
#define CORE_CONTEXT_H

#include "core/plan.h"

optim_status count_devices_of(optim_backend backend, int32_t *count);

optim_status context_create(const optim_context_options *options, optim_context **context);
optim_status context_destroy(optim_context *context);

/* For an optimizer. The context is freed with its last hold. */
void context_hold(optim_context *context);
optim_status context_let_go(optim_context *context);

optim_status context_set_threads(optim_context *context, int32_t threads);
optim_status context_set_stream(optim_context *context, void *stream);
optim_status context_allocate_pinned(optim_context *context, size_t bytes, void **memory);
optim_status context_release_pinned(optim_context *context, void *memory, size_t bytes);
optim_context_info context_info(const optim_context *context);
const struct device *context_device(const optim_context *context);

/* It has the list of the latest kernel call. */
struct plan *context_list_plan(optim_context *context);

#endif
