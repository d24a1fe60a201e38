/* A device, shared by the caller and the optimizers on it. */
#ifndef CORE_CONTEXT_H
#define CORE_CONTEXT_H

#include "core/optimizer.h"

optim_status find_backend(optim_backend kind, const struct backend **backend);

optim_status context_create(const optim_context_options *options, optim_context **context);
optim_status context_destroy(optim_context *context);

/* For an optimizer. The context is freed with its last reference. */
void context_retain(optim_context *context);
optim_status context_release(optim_context *context);

optim_status context_set_threads(optim_context *context, int32_t threads);
optim_status context_set_stream(optim_context *context, void *stream);
const struct device *context_device(const optim_context *context);

/* It has the list of the latest kernel call. */
optim_optimizer *context_kernel_optimizer(optim_context *context);

/* Load that list: the counts, then each group, then each tensor. The search for overlaps is skipped
 * when the buffers are those of the last call. */
optim_status begin_list(optim_optimizer *opt, int32_t group_count, int64_t tensor_count);
optim_status load_config(optim_optimizer *opt, int32_t group, const optim_config *config);
optim_status load_tensor(optim_optimizer *opt, int32_t slot, const optim_tensor *given);

#endif
