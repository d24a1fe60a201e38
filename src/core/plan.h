/* A checked list of tensors and groups. An optimizer is a plan that lasts, and a context has one
 * for the kernel calls.
 *
 * Outside this folder, a plan can be read through this header, and changed only by the core's
 * functions. */
#ifndef CORE_PLAN_H
#define CORE_PLAN_H

#include "backend.h"
#include "core/process_group.h"
#include "core/tensors/host_tensor.h"

struct plan;

/* The caller knows a tensor by its id. Its slot is its place in the plan's tables, which are in the
 * order of the ids. Adding a tensor may close the gaps that removed ones have left there. */
int32_t plan_slot_count(const struct plan *plan);
int64_t plan_next_id(const struct plan *plan);
int32_t plan_skip_removed(const struct plan *plan, int32_t slot);

#define FOR_EACH_TENSOR(plan, slot)                                                                \
    for (int32_t slot = 0; ((slot) = plan_skip_removed(plan, slot)) < plan_slot_count(plan);       \
         (slot)++)

/* The first slot whose id is at least this, or the count. It may be a removed tensor's. */
int32_t plan_slot_from(const struct plan *plan, int64_t id);

/* -1 if no tensor has the id. */
int32_t plan_slot_of(const struct plan *plan, int64_t id);

int32_t plan_group_count(const struct plan *plan);

const struct device_tensor *plan_tensor(const struct plan *plan, int32_t slot);
const struct host_tensor *plan_host_tensor(const struct plan *plan, int32_t slot);
const optim_config *plan_config(const struct plan *plan, int32_t group);
const struct engine *plan_engine(const struct plan *plan);
const struct device *plan_device(const struct plan *plan);
const struct process_group *plan_ranks(const struct plan *plan);

/* That of the latest call, with the settings as they are now. */
const struct work_list *plan_work(const struct plan *plan);

/* For allocations that count as the plan's. */
struct heap *plan_heap(struct plan *plan);

/* Fail for a tensor or a group that does not exist, or has been removed. */
optim_status plan_find_slot(const struct plan *plan, int64_t id, int32_t *slot);
optim_status plan_check_group(const struct plan *plan, int32_t group);

/* with_tensor_context for one of the plan's tensors. */
static inline optim_status about_tensor(const struct plan *plan, int32_t slot,
                                        optim_status status) {
    if (status == OPTIM_OK)
        return status;
    return with_tensor_context(status, plan_host_tensor(plan, slot)->id,
                               plan_host_tensor(plan, slot)->name);
}

/* Fail unless the plan's buffers may be freed or moved now, or its values changed. `action`
 * completes "cannot ...". */
optim_status plan_allow_reshaping(const struct plan *plan, const char *action);
optim_status plan_allow_tuning(const struct plan *plan, const char *action);

/* The first of those, for a call that does not mind the averages in the place of the weights. */
optim_status plan_check_no_graph(const struct plan *plan, const char *action);
optim_status plan_check_not_averaged(const struct plan *plan);

/* Fails unless weights and state belong together, as they do not after a load has broken off. */
optim_status plan_check_whole(const struct plan *plan);

/* Checks the tensors that have changed against all, and hands them to the backend. */
optim_status plan_update_tables(struct plan *plan);

/* Makes room to measure a list of this many chunks. */
optim_status plan_reserve_chunks(struct plan *plan, int64_t count);

#endif
