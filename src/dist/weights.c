#include "dist/weights.h"

#include "base/error.h"

static struct runs shards_of_weights(struct sharder *sharder, int32_t id) {
    const struct plan *plan = sharder->plan;
    for (int32_t rank = 0; rank < plan->team.size; rank++)
        sharder->starts[rank] = shard_of(plan, id, rank).first;
    sharder->starts[plan->team.size] = plan->records[id].whole.count;
    return (struct runs){plan->records[id].whole.weights, sharder->starts,
                         (size_t)element_bytes(plan->engine.slots[id].layout, WEIGHTS)};
}

optim_status gather_tensor(struct sharder *sharder, int32_t id) {
    return gather_runs(&sharder->link, shards_of_weights(sharder, id));
}

optim_status share_tensors(struct plan *plan, enum weights weights) {
    struct sharder *sharder = plan->team.sharder;
    const bool from_rank_0 = weights == NEW_WEIGHTS;
    for (int32_t id = from_rank_0 ? sharder->shared_tensors : 0; id < plan->engine.slot_count;
         id++) {
        /* By way of the shards, so that rank 0 does not send everything to everybody. */
        if (from_rank_0)
            TRY(scatter_runs(&sharder->link, shards_of_weights(sharder, id)));
        TRY(gather_tensor(sharder, id));
    }
    sharder->shared_tensors = plan->engine.slot_count;
    return OPTIM_OK;
}
