/* Refusing the optimizer's own memory where the caller's belongs: the optimizer may free it. */
#ifndef CORE_TENSORS_OWNERSHIP_H
#define CORE_TENSORS_OWNERSHIP_H

#include "core/optimizer.h"

bool is_optimizers_memory(const optim_optimizer *opt, const void *address);

/* For a buffer of `count` values, which may be NULL. */
optim_status check_callers_memory(const optim_optimizer *opt, const char *field, const void *buffer,
                                  int64_t count);

/* check_scalar too. */
optim_status check_callers_scalar(const optim_optimizer *opt, const char *field, const void *scalar,
                                  int bytes);

/* For the gradient, and for all buffers, of a tensor that has been checked by itself. */
optim_status check_callers_gradient(const optim_optimizer *opt, const struct device_tensor *tensor,
                                    const struct gradient *gradient);
optim_status check_callers_tensor(const optim_optimizer *opt, const struct device_tensor *tensor,
                                  const struct host_tensor *host);

/* Fails for a description from optim_get_tensor whose state has been freed since. */
optim_status check_not_freed(const optim_optimizer *opt, const optim_tensor *given);

#endif
