/* Loading the list of a kernel call into its context's optimizer, which skips the search for
 * overlaps when the buffers are those of the last call. Give the counts, groups and tensors. */
#ifndef CORE_KERNEL_CALL_H
#define CORE_KERNEL_CALL_H

#include "core/optimizer.h"

optim_status begin_list(optim_optimizer *opt, int32_t group_count, int64_t tensor_count);
optim_status load_config(optim_optimizer *opt, int32_t group, const optim_config *config);
optim_status load_tensor(optim_optimizer *opt, int32_t slot, const optim_tensor *given);

#endif
