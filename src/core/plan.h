/* A checked list of tensors and groups. An optimizer is a plan that lasts, and a context has one
 * for the kernel calls.
 *
 * Outside this folder, a plan can be read through this header, and changed only by the core's
 * functions. */
#ifndef CORE_PLAN_H
#define CORE_PLAN_H

#include "backend.h"
#include "core/host_tensor.h"
#include "core/process_group.h"

struct plan;

/* Removed tensors count too, since they keep their ids. */
int32_t plan_tensor_count(const struct plan *plan);
int32_t plan_group_count(const struct plan *plan);

const struct device_tensor *plan_tensor(const struct plan *plan, int32_t id);
const struct host_tensor *plan_host_tensor(const struct plan *plan, int32_t id);
const optim_config *plan_config(const struct plan *plan, int32_t group);
const struct device *plan_device(const struct plan *plan);
const struct process_group *plan_ranks(const struct plan *plan);

/* That of the latest call, with the settings as they are now. */
const struct work_list *plan_work(const struct plan *plan);

/* For allocations that count as the plan's. */
struct heap *plan_heap(struct plan *plan);

/* Fail for a tensor or a group that does not exist, or has been removed. */
optim_status plan_check_id(const struct plan *plan, int64_t id);
optim_status plan_check_group(const struct plan *plan, int32_t group);

/* with_tensor_context for one of the plan's tensors. */
static inline optim_status about_tensor(const struct plan *plan, int32_t id, optim_status status) {
    return status == OPTIM_OK ? status
                              : with_tensor_context(status, id, plan_host_tensor(plan, id)->name);
}

/* Fail unless the plan's buffers may be freed or moved now, or its values changed. `action`
 * completes "cannot ...". */
optim_status plan_allow_reshaping(const struct plan *plan, const char *action);
optim_status plan_allow_tuning(const struct plan *plan, const char *action);

optim_status plan_check_not_partly_loaded(const struct plan *plan);

/* Checks the tensors against each other and hands them to the backend, if they have changed. */
optim_status plan_update_tables(struct plan *plan);

/* Makes room to measure a list of this many chunks. */
optim_status plan_reserve_chunks(struct plan *plan, int64_t count);

#endif
