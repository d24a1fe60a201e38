/* Which rank keeps which elements of a tensor.
 *
 * Every tensor is cut into one shard for each rank, in rank order, between blocks and rows. What
 * does not divide evenly goes to the ranks round-robin, so many small tensors balance out too. */
#ifndef CORE_TENSORS_SHARDS_H
#define CORE_TENSORS_SHARDS_H

#include "core/optimizer.h"

struct shard {
    int64_t first, count;
};

struct shard shard_of(const optim_optimizer *opt, int32_t slot, int32_t rank);

/* No rank's shard of the tensor has more elements. */
int64_t longest_shard(const optim_optimizer *opt, int32_t slot);

/* Narrows a new tensor's tensor, which has no state yet, to this rank's shard. */
optim_status keep_own_shard(const struct process_group *ranks, struct device_tensor *tensor,
                            struct host_tensor *host);
int32_t first_longer_after(const struct process_group *ranks, const struct device_tensor *tensor,
                           const struct host_tensor *host);

/* `weights` are those of the whole tensor. */
void point_at_weights(struct device_tensor *tensor, struct host_tensor *host, char *weights);

/* For its count and layout. Its buffers are still those of the shard. */
static inline struct device_tensor unsharded_tensor(const optim_optimizer *opt, int32_t slot) {
    struct device_tensor tensor = *tensor_at(opt, slot);
    tensor.count = host_tensor_at(opt, slot)->global.count;
    return tensor;
}

#endif
