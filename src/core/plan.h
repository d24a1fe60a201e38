/* A checked list of tensors. The optimizer and every kernel call run through one. */
#ifndef CORE_PLAN_H
#define CORE_PLAN_H

#include "backend.h"
#include "base/sort.h"
#include "core/host_tensor.h"
#include "core/process_group.h"

/* Buffers that are written, sorted by address. */
struct span_index {
    struct allocation storage;
    const struct keyed *spans;
    size_t count;
};

struct plan {
    struct engine engine;
    struct process_group ranks;
    struct host_tensor *host_tensors;
    struct allocation config_storage, tensor_storage, host_tensor_storage;
    struct span_index written; /* weights and state */
    struct span_index zeroed;  /* the gradients of the work list, under zero_grad */

    struct work_list work;
    struct allocation slice_storage, grain_storage, sparse_storage;
    struct allocation row_scratch; /* on the device */
    uint64_t listings;

    struct step_settings options; /* the caller's; the work list's add a managed loss scale */
    struct scaling_policy scaling;
    bool manages_scale;
    bool awaits_finish;
    bool partly_loaded; /* the state is a mix of a checkpoint and what was there before */

    /* What the next step has yet to catch up with. */
    bool tensors_changed; /* buffers have come, gone or moved, or groups have been added */
    bool unpublished;     /* the backend may have old values in any row */
    bool work_changed;    /* `work` is not the list of all tensors as they are now */
};

void plan_init(struct plan *plan, const struct device *device);
void plan_release(struct plan *plan);

/* Make room, and keep what is there. */
optim_status plan_reserve_configs(struct plan *plan, int64_t count);
optim_status plan_reserve_tensors(struct plan *plan, int64_t count);

/* Makes scratch on the device at least this long. Its contents are lost if it grows. */
optim_status plan_reserve_scratch(struct plan *plan, struct allocation *scratch, size_t bytes);
optim_status plan_reserve_chunks(struct plan *plan, int64_t count);

/* Fail unless the plan's buffers may be freed or moved now, or its values changed. `action`
 * completes "cannot ...". */
optim_status plan_allow_reshaping(const struct plan *plan, const char *action);
optim_status plan_allow_tuning(const struct plan *plan, const char *action);

/* Fails after a load that broke off. */
optim_status plan_check_not_partly_loaded(const struct plan *plan);

/* Passes on new values in these rows at once, since a graph may be replayed before the next call.
 */
optim_status plan_publish(struct plan *plan, struct range configs, struct range tensors);

/* Checks the tensors against each other and hands them to the backend, if they have changed. */
optim_status plan_update_tables(struct plan *plan);

/* Between the device and the host, either way. */
optim_status plan_copy(const struct plan *plan, void *to, const void *from, size_t bytes);

/* Fails for a tensor that does not exist or has been removed. */
optim_status plan_check_id(const struct plan *plan, int64_t id);
optim_status plan_check_group(const struct plan *plan, int32_t group);

#endif
