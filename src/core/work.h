/* Listing the work of one call. */
#ifndef CORE_WORK_H
#define CORE_WORK_H

#include "core/plan.h"

/* Brings the plan up to date, and makes plan->work the list of those tensors that have a gradient
 * and are not frozen. The time is that of the subset, and nil for a whole list that stands. */
optim_status list_work(struct plan *plan, const int64_t *ids, int64_t id_count);

/* The list must have room. */
optim_status append_dense(struct work_list *work, int32_t id, void *grad, int64_t count);

static inline optim_status list_all_work(struct plan *plan) {
    return list_work(plan, NULL, OPTIM_ALL_TENSORS);
}

#endif
