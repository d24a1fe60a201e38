/* Listing the work of one call, and handing a list to the backend. */
#ifndef CORE_STEP_WORK_H
#define CORE_STEP_WORK_H

#include "core/plan.h"

/* Brings the plan up to date, and makes plan->work the list of those tensors that have a gradient
 * and are not frozen. The time is that of the subset, and nil for a whole list that stands. */
optim_status list_work(struct plan *plan, const int64_t *ids, int64_t id_count);

/* The list must have room. */
optim_status append_slice(struct work_list *work, struct slice slice);

static inline optim_status list_all_work(struct plan *plan) {
    return list_work(plan, NULL, OPTIM_ALL_TENSORS);
}

/* The backend's functions of these names, for the plan's own list or any other of its tensors. */
optim_status plan_begin(struct plan *plan, struct work_list *work);
optim_status plan_measure(struct plan *plan, const struct work_list *work, bool add,
                          optim_measurement *measurement);
optim_status plan_apply(struct plan *plan, const struct work_list *work,
                        const optim_measurement *measurement);

#endif
