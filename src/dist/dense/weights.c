#include "dist/dense/weights.h"

#include "base/error.h"

static struct partition shards_of_weights(struct sharder *sharder, int32_t slot) {
    const struct plan *plan = sharder->plan;
    for (int32_t rank = 0; rank < plan_ranks(plan)->size; rank++)
        sharder->starts[rank] = shard_of(plan, slot, rank).first;
    sharder->starts[plan_ranks(plan)->size] = plan_host_tensor(plan, slot)->global.count;
    return (struct partition){plan_host_tensor(plan, slot)->global.weights, sharder->starts,
                              (size_t)element_bytes(plan_tensor(plan, slot)->layout, WEIGHTS)};
}

optim_status gather_tensor(struct sharder *sharder, int32_t slot) {
    return all_gather(&sharder->comm, shards_of_weights(sharder, slot));
}

optim_status sync_tensors(struct sharder *sharder, enum weights weights) {
    struct plan *plan = sharder->plan;
    const bool from_rank_0 = weights == NEW_WEIGHTS;
    if (from_rank_0 && sharder->first_unsynced == plan_next_id(plan))
        return OPTIM_OK;
    const int32_t first = plan_slot_from(plan, from_rank_0 ? sharder->first_unsynced : 0);
    for (int32_t slot = first; slot < plan_slot_count(plan); slot++) {
        /* By way of the shards, so that rank 0 does not send everything to everybody. */
        if (from_rank_0)
            TRY(scatter(&sharder->comm, shards_of_weights(sharder, slot)));
        TRY(gather_tensor(sharder, slot));
    }
    sharder->first_unsynced = plan_next_id(plan);
    return await_exchanges(&sharder->comm);
}
