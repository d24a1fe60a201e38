#include "dist/weights.h"

#include "base/error.h"

static struct partition shards_of_weights(struct sharder *sharder, int32_t id) {
    const struct plan *plan = sharder->plan;
    for (int32_t rank = 0; rank < plan_ranks(plan)->size; rank++)
        sharder->starts[rank] = shard_of(plan, id, rank).first;
    sharder->starts[plan_ranks(plan)->size] = plan_host_tensor(plan, id)->global.count;
    return (struct partition){plan_host_tensor(plan, id)->global.weights, sharder->starts,
                              (size_t)element_bytes(plan_tensor(plan, id)->layout, WEIGHTS)};
}

optim_status gather_tensor(struct sharder *sharder, int32_t id) {
    return all_gather(&sharder->comm, shards_of_weights(sharder, id));
}

optim_status sync_tensors(struct sharder *sharder, enum weights weights) {
    struct plan *plan = sharder->plan;
    const bool from_rank_0 = weights == NEW_WEIGHTS;
    for (int32_t id = from_rank_0 ? sharder->synced_tensors : 0; id < plan_tensor_count(plan);
         id++) {
        /* By way of the shards, so that rank 0 does not send everything to everybody. */
        if (from_rank_0)
            TRY(scatter(&sharder->comm, shards_of_weights(sharder, id)));
        TRY(gather_tensor(sharder, id));
    }
    sharder->synced_tensors = plan_tensor_count(plan);
    return OPTIM_OK;
}
