/* Listing the work of one call, and handing a list to the backend. */
#ifndef CORE_STEP_WORK_H
#define CORE_STEP_WORK_H

#include "core/optimizer.h"

/* Brings the optimizer up to date, and makes opt->work the list of those tensors that have a
 * gradient and are not frozen. The time is that of the subset, and nil for a whole list that
 * stands. */
optim_status list_work(optim_optimizer *opt, const int64_t *ids, int64_t id_count);

/* Makes it the list of the gradients that are to be added to sums. The tables must be up to date.
 */
optim_status list_additions(optim_optimizer *opt, const int64_t *ids, int64_t id_count);

static inline optim_status refuse_without_sum(const optim_optimizer *opt, int32_t slot) {
    return about_tensor(opt, slot,
                        FAIL(OPTIM_ERROR_NOT_FOUND, "it has no grad_sum, which needs a dense "
                                                    "tensor with a grad_sum_format"));
}

/* The list must have room. */
optim_status append_slice(struct work_list *work, struct slice slice);

static inline optim_status list_all_work(optim_optimizer *opt) {
    return list_work(opt, NULL, OPTIM_ALL_TENSORS);
}

/* The backend's functions of these names, for the optimizer's own list or any other of its tensors.
 */
optim_status begin_work(optim_optimizer *opt, struct work_list *work);
optim_status measure_work(optim_optimizer *opt, const struct work_list *work, bool add,
                          optim_measurement *measurement);
optim_status apply_work(optim_optimizer *opt, const struct work_list *work,
                        const optim_measurement *measurement);

#endif
