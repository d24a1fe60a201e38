/* An optimizer: a checked list of tensors and groups. A context keeps one for the kernel calls.
 *
 * The layers above read it through this header, and change it only by the core's functions. */
#ifndef CORE_OPTIMIZER_H
#define CORE_OPTIMIZER_H

#include "backend.h"
#include "core/process_group.h"
#include "core/tensors/host_tensor.h"

/* The caller knows a tensor by its id. Its slot is its place in the optimizer's tables, which are
 * in the order of the ids. Adding a tensor may close the gaps that removed ones have left there. */
int32_t slot_count_of(const optim_optimizer *opt);
int64_t next_id_of(const optim_optimizer *opt);
int32_t next_used_slot(const optim_optimizer *opt, int32_t slot);

#define FOR_EACH_TENSOR(opt, slot)                                                                 \
    for (int32_t slot = 0; ((slot) = next_used_slot(opt, slot)) < slot_count_of(opt); (slot)++)

/* The first slot whose id is at least this, or the count. It may be a removed tensor's. */
int32_t first_slot_from(const optim_optimizer *opt, int64_t id);

/* -1 if no tensor has the id. */
int32_t slot_of_id(const optim_optimizer *opt, int64_t id);

int32_t group_count_of(const optim_optimizer *opt);

const struct device_tensor *tensor_at(const optim_optimizer *opt, int32_t slot);
const struct host_tensor *host_tensor_at(const optim_optimizer *opt, int32_t slot);
const optim_config *config_of_group(const optim_optimizer *opt, int32_t group);
const struct backend_view *view_of(const optim_optimizer *opt);
const struct device *device_of(const optim_optimizer *opt);
const struct process_group *ranks_of(const optim_optimizer *opt);

/* That of the latest call, with the settings as they are now. */
const struct work_list *work_of(const optim_optimizer *opt);

/* For allocations that count as the optimizer's. */
struct heap *heap_of(optim_optimizer *opt);

/* Fail for a tensor or a group that does not exist, or has been removed. */
optim_status find_slot(const optim_optimizer *opt, int64_t id, int32_t *slot);
optim_status check_group(const optim_optimizer *opt, int32_t group);

/* with_tensor_context for one of the optimizer's tensors. */
static inline optim_status about_tensor(const optim_optimizer *opt, int32_t slot,
                                        optim_status status) {
    if (status == OPTIM_OK)
        return status;
    return with_tensor_context(status, host_tensor_at(opt, slot)->id,
                               host_tensor_at(opt, slot)->name);
}

/* Fail unless the optimizer's buffers may be freed or moved now, or its values changed. `action`
 * completes "cannot ...". */
optim_status check_can_reallocate(const optim_optimizer *opt, const char *action);
optim_status check_not_capturing(const optim_optimizer *opt, const char *action);

/* The first of those, for a call that does not mind the averages in the place of the weights. */
optim_status check_no_graph(const optim_optimizer *opt, const char *action);
optim_status check_not_averaged(const optim_optimizer *opt);

/* Comes before anything that uses or frees a sum of gradients, or changes a step count. It is a
 * part of check_no_graph, since all that frees state passes that. */
optim_status join_additions(const optim_optimizer *opt);

/* What a load that has broken off was writing, in the loader's terms. 0 for none. */
void set_broken_load(optim_optimizer *opt, uint64_t reach);
uint64_t broken_load_of(const optim_optimizer *opt);

/* Fails unless weights and state belong together, as they do not after a load has broken off. */
optim_status check_intact(const optim_optimizer *opt);

/* Checks the tensors that have changed against all, and hands them to the backend. */
optim_status update_tables(optim_optimizer *opt);

/* Makes room to measure a list of this many chunks. */
optim_status reserve_chunks(optim_optimizer *opt, int64_t count);

#endif
