#include "core/tensors/shards.h"

#include "base/error.h"

/* The fewest elements that are whole blocks and whole rows. Blocks count whatever the format, since
 * a checkpoint may have 8-bit moments when the optimizer does not. */
static int64_t unit_of(const struct device_tensor *tensor) {
    int64_t unit = tensor->sparsity == OPTIM_DENSE ? BLOCK_ELEMENTS : tensor->row_width;
    while (unit % BLOCK_ELEMENTS != 0)
        unit *= 2;
    return unit;
}

static int64_t clamped(int64_t value, int64_t most) {
    return value < 0 ? 0 : lesser(value, most);
}

static struct shard cut(const struct device_tensor *tensor, const struct global_tensor *global,
                        int64_t rank, int64_t ranks) {
    const int64_t unit = unit_of(tensor), units = divide_up(global->count, unit);
    const int64_t each = units / ranks, spare = units % ranks;
    int64_t borders[2];
    for (int side = 0; side < 2; side++) {
        const int64_t before = rank + side;
        const int64_t longer = clamped(before - global->first_longer, spare) +
                               clamped(global->first_longer + spare - ranks, before);
        borders[side] = lesser((before * each + longer) * unit, global->count);
    }
    return (struct shard){borders[0], borders[1] - borders[0]};
}

struct shard shard_of(const optim_optimizer *opt, int32_t slot, int32_t rank) {
    const struct device_tensor *tensor = tensor_at(opt, slot);
    const struct global_tensor *global = &host_tensor_at(opt, slot)->global;
    return rank == ranks_of(opt)->rank ? (struct shard){global->shard_first, tensor->count}
                                       : cut(tensor, global, rank, ranks_of(opt)->size);
}

int64_t longest_shard(const optim_optimizer *opt, int32_t slot) {
    const int64_t unit = unit_of(tensor_at(opt, slot)),
                  count = host_tensor_at(opt, slot)->global.count;
    return lesser(divide_up(divide_up(count, unit), ranks_of(opt)->size) * unit, count);
}

optim_status keep_own_shard(const struct process_group *ranks, struct device_tensor *tensor,
                            struct host_tensor *host) {
    if (!is_sharded(ranks))
        return OPTIM_OK;
    if (!host->owns_state)
        return FAIL(OPTIM_ERROR_UNSUPPORTED,
                    "it brings its own state, but a sharded optimizer allocates that itself");
    if (holds_grad(tensor))
        return FAIL(OPTIM_ERROR_UNSUPPORTED,
                    "it has a grad_sum_format, but a sharded optimizer cannot hold gradients");
    host->global.first_longer = ranks->first_longer;
    const struct shard own = cut(tensor, &host->global, ranks->rank, ranks->size);
    host->global.shard_first = own.first;
    tensor->count = own.count;
    tensor->buffers.noise_position += (uint64_t)own.first;
    point_at_weights(tensor, host, host->global.weights);
    return OPTIM_OK;
}

int32_t first_longer_after(const struct process_group *ranks, const struct device_tensor *tensor,
                           const struct host_tensor *host) {
    const int64_t units = divide_up(host->global.count, unit_of(tensor));
    return (int32_t)((host->global.first_longer + units) % ranks->size);
}

void point_at_weights(struct device_tensor *tensor, struct host_tensor *host, char *weights) {
    const int64_t skipped = host->global.shard_first * element_bytes(tensor->layout, WEIGHTS);
    host->global.weights = weights;
    tensor->buffers.of[WEIGHTS] = skipped ? weights + skipped : weights;
}
