#include "dist/sharder.h"

static struct partition shards_of_weights(struct sharder *sharder, int32_t slot) {
    const optim_optimizer *opt = sharder->opt;
    for (int32_t rank = 0; rank < ranks_of(opt)->size; rank++)
        sharder->starts[rank] = shard_of(opt, slot, rank).first;
    sharder->starts[ranks_of(opt)->size] = host_tensor_at(opt, slot)->global.count;
    return (struct partition){host_tensor_at(opt, slot)->global.weights, sharder->starts,
                              (size_t)element_bytes(tensor_at(opt, slot)->layout, WEIGHTS)};
}

optim_status gather_tensor(struct sharder *sharder, int32_t slot) {
    return all_gather(&sharder->comm, shards_of_weights(sharder, slot));
}

optim_status sync_tensors(struct sharder *sharder, enum weights weights) {
    optim_optimizer *opt = sharder->opt;
    const bool from_rank_0 = weights == NEW_WEIGHTS;
    if (from_rank_0 && sharder->first_unsynced == next_id_of(opt))
        return OPTIM_OK;
    const int32_t first = first_slot_from(opt, from_rank_0 ? sharder->first_unsynced : 0);
    for (int32_t slot = first; slot < slot_count_of(opt); slot++) {
        /* By way of the shards, so that rank 0 does not send everything to everybody. */
        if (from_rank_0)
            TRY(scatter(&sharder->comm, shards_of_weights(sharder, slot)));
        TRY(gather_tensor(sharder, slot));
    }
    sharder->first_unsynced = next_id_of(opt);
    return await_exchanges(&sharder->comm);
}
