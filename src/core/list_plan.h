/* Loading the list of a kernel call into its context's plan, which skips the search for overlaps
 * when the buffers are those of the last call. Give the counts, then each group, then each tensor.
 */
#ifndef CORE_LIST_PLAN_H
#define CORE_LIST_PLAN_H

#include "core/plan.h"

optim_status begin_list(struct plan *plan, int32_t group_count, int64_t tensor_count);
optim_status load_config(struct plan *plan, int32_t group, const optim_config *config);
optim_status load_tensor(struct plan *plan, int32_t slot, const optim_tensor *given);

#endif
