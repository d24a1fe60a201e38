/* Which rank keeps which elements of a tensor.
 *
 * Every tensor is cut into one run for each rank, in rank order, between blocks and rows. What does
 * not divide evenly goes to the ranks in turn, so many small tensors balance out too. */
#ifndef CORE_SHARDS_H
#define CORE_SHARDS_H

#include "core/plan.h"

struct shard {
    int64_t first, count;
};

struct shard shard_of(const struct plan *plan, int32_t id, int32_t rank);

/* No rank's shard of the tensor has more elements. */
int64_t longest_shard(const struct plan *plan, int32_t id);

/* Narrows a new tensor's slot, which has no state yet, to this rank's shard. */
optim_status keep_own_shard(const struct team *team, struct slot *slot, struct record *record);
int32_t turn_after(const struct plan *plan, int32_t id);

/* `weights` are those of the whole tensor. */
void point_at_weights(struct slot *slot, struct record *record, char *weights);

/* For its count and layout. Its buffers are still those of the shard. */
static inline struct slot whole_slot(const struct plan *plan, int32_t id) {
    struct slot slot = plan->engine.slots[id];
    slot.count = plan->records[id].whole.count;
    return slot;
}

/* The team's calls of these names, for code that also runs without sharding. */

static inline optim_status meet(struct plan *plan, const struct call *call, optim_status own) {
    const optim_status all = plan->team.calls ? plan->team.calls->meet(plan, call, own) : own;
    return all != OPTIM_OK ? all : own;
}

static inline optim_status agree(struct plan *plan, optim_status own) {
    const optim_status all = plan->team.calls ? plan->team.calls->agree(plan, own) : own;
    return all != OPTIM_OK ? all : own;
}

static inline optim_status share_weights(struct plan *plan, enum weights weights) {
    return plan->team.calls ? plan->team.calls->share_weights(plan, weights) : OPTIM_OK;
}

#endif
