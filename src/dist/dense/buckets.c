#include "dist/dense/buckets.h"

static int widest_element(struct bucket_limits limits, const struct device_tensor *tensor) {
    const int grad = dtype_bytes(message_dtype(limits, tensor->layout));
    const int weight = element_bytes(tensor->layout, WEIGHTS);
    return grad > weight ? grad : weight;
}

/* The most that a tensor adds to a message, either way. */
static size_t footprint_of(const struct plan *plan, struct bucket_limits limits, int32_t slot) {
    return packed_bytes(
        (size_t)(longest_shard(plan, slot) * widest_element(limits, plan_tensor(plan, slot))));
}

static bool cut_large(struct cutter *cutter, struct bucket *bucket) {
    const struct plan *plan = cutter->plan;
    for (; cutter->item < plan_work(plan)->count; cutter->item++, cutter->from = 0) {
        const int32_t slot = plan_work(plan)->slices[cutter->item].slot;
        if (footprint_of(plan, cutter->limits, slot) <= cutter->limits.small ||
            cutter->from >= longest_shard(plan, slot))
            continue;
        bucket->from = cutter->from;
        bucket->length =
            (int64_t)cutter->limits.any / widest_element(cutter->limits, plan_tensor(plan, slot));
        bucket->slots[0] = slot;
        bucket->count = 1;
        cutter->from += bucket->length;
        return true;
    }
    return false;
}

static bool cut_packed(struct cutter *cutter, struct bucket *bucket) {
    const struct plan *plan = cutter->plan;
    size_t used = 0;
    bucket->from = bucket->count = 0;
    bucket->length = INT64_MAX;
    for (; cutter->item < plan_work(plan)->count && bucket->count < BUCKET_TENSORS;
         cutter->item++) {
        const int32_t slot = plan_work(plan)->slices[cutter->item].slot;
        const size_t footprint = footprint_of(plan, cutter->limits, slot);
        if (footprint == 0 || footprint > cutter->limits.small ||
            (cutter->limits.is_native && plan_tensor(plan, slot)->layout.grad != cutter->dtype))
            continue;
        used += footprint;
        if (used > cutter->limits.packed)
            break;
        bucket->slots[bucket->count++] = slot;
    }
    return bucket->count > 0;
}

bool cut_bucket(struct cutter *cutter, struct bucket *bucket) {
    const int last_dtype = cutter->limits.is_native ? OPTIM_BF16 : OPTIM_F32;
    while (!(cutter->dtype ? cut_packed(cutter, bucket) : cut_large(cutter, bucket))) {
        if (cutter->dtype == last_dtype)
            return false;
        cutter->dtype++;
        cutter->item = 0;
    }
    return true;
}

struct message_sizes message_sizes_for(const struct plan *plan, struct bucket_limits limits) {
    size_t total = 0;
    for (int32_t i = 0; i < plan_work(plan)->count && total < limits.any; i++)
        total += footprint_of(plan, limits, plan_work(plan)->slices[i].slot);
    return (struct message_sizes){.any = (size_t)lesser((int64_t)total, (int64_t)limits.any),
                                  .packed = (size_t)lesser((int64_t)total, (int64_t)limits.packed)};
}

struct shard piece_of(const struct plan *plan, const struct bucket *bucket, int32_t index,
                      int32_t rank) {
    const struct shard shard = shard_of(plan, bucket->slots[index], rank);
    const int64_t from = lesser(bucket->from, shard.count);
    return (struct shard){shard.first + from, lesser(shard.count - from, bucket->length)};
}

optim_message piece_memory(const struct plan *plan, const struct bucket *bucket, int32_t index,
                           int32_t rank, int buffer) {
    const struct host_tensor *host = plan_host_tensor(plan, bucket->slots[index]);
    const struct shard piece = piece_of(plan, bucket, index, rank);
    const int width = element_bytes(plan_tensor(plan, bucket->slots[index])->layout, buffer);
    char *whole = buffer == GRAD ? host->gradient.dense : host->global.weights;
    return (optim_message){whole + piece.first * width, (size_t)(piece.count * width)};
}
