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

/* Narrows a new tensor's tensor, which has no state yet, to this rank's shard. */
optim_status keep_own_shard(const struct process_group *ranks, struct device_tensor *tensor,
                            struct host_tensor *host);
int32_t first_longer_after(const struct plan *plan, int32_t id);

/* `weights` are those of the whole tensor. */
void point_at_weights(struct device_tensor *tensor, struct host_tensor *host, char *weights);

/* For its count and layout. Its buffers are still those of the shard. */
static inline struct device_tensor unsharded_tensor(const struct plan *plan, int32_t id) {
    struct device_tensor tensor = plan->engine.tensors[id];
    tensor.count = plan->host_tensors[id].global.count;
    return tensor;
}

/* The process group's calls of these names, for code that also runs without sharding. */

static inline optim_status check_consistency(struct plan *plan, const struct call *call,
                                             optim_status own) {
    const optim_status all =
        plan->ranks.ops ? plan->ranks.ops->check_consistency(plan, call, own) : own;
    return all != OPTIM_OK ? all : own;
}

static inline optim_status all_reduce_status(struct plan *plan, optim_status own) {
    const optim_status all = plan->ranks.ops ? plan->ranks.ops->all_reduce_status(plan, own) : own;
    return all != OPTIM_OK ? all : own;
}

static inline optim_status sync_weights(struct plan *plan, enum weights weights) {
    return plan->ranks.ops ? plan->ranks.ops->sync_weights(plan, weights) : OPTIM_OK;
}

#endif
