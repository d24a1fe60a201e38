#include "dist/buckets.h"

#include <string.h>

/* Packing costs a copy and a second buffer, so packed messages are kept smaller. */
static size_t packed_limit(size_t message_bytes) {
    return message_bytes / 4;
}

static int widest_element(const struct device_tensor *tensor) {
    const int grad = element_bytes(tensor->layout, GRAD);
    const int weight = element_bytes(tensor->layout, WEIGHTS);
    return grad > weight ? grad : weight;
}

/* The most that a tensor adds to a message, either way. */
static size_t footprint_of(const struct plan *plan, int32_t slot) {
    return packed_bytes(longest_shard(plan, slot), widest_element(plan_tensor(plan, slot)));
}

static bool cut_large(struct cutter *cutter, struct bucket *bucket) {
    const struct plan *plan = cutter->plan;
    for (; cutter->item < plan_work(plan)->count; cutter->item++, cutter->from = 0) {
        const int32_t slot = plan_work(plan)->slices[cutter->item].slot;
        if (footprint_of(plan, slot) <= packed_limit(cutter->message_bytes) ||
            cutter->from >= longest_shard(plan, slot))
            continue;
        bucket->from = cutter->from;
        bucket->length = (int64_t)cutter->message_bytes / widest_element(plan_tensor(plan, slot));
        bucket->slots[0] = slot;
        bucket->count = 1;
        cutter->from += bucket->length;
        return true;
    }
    return false;
}

static bool cut_packed(struct cutter *cutter, struct bucket *bucket) {
    const struct plan *plan = cutter->plan;
    const size_t limit = packed_limit(cutter->message_bytes);
    size_t used = 0;
    bucket->from = bucket->count = 0;
    bucket->length = INT64_MAX;
    for (; cutter->item < plan_work(plan)->count && bucket->count < BUCKET_TENSORS;
         cutter->item++) {
        const int32_t slot = plan_work(plan)->slices[cutter->item].slot;
        const size_t footprint = footprint_of(plan, slot);
        if (footprint == 0 || footprint > limit)
            continue;
        used += footprint;
        if (used > limit)
            break;
        bucket->slots[bucket->count++] = slot;
    }
    return bucket->count > 0;
}

bool cut_bucket(struct cutter *cutter, struct bucket *bucket) {
    if (!cutter->packing) {
        if (cut_large(cutter, bucket))
            return true;
        cutter->packing = true;
        cutter->item = 0;
    }
    return cut_packed(cutter, bucket);
}

struct message_sizes message_sizes_for(const struct plan *plan, size_t message_bytes) {
    size_t total = 0;
    for (int32_t i = 0; i < plan_work(plan)->count && total < message_bytes; i++)
        total += footprint_of(plan, plan_work(plan)->slices[i].slot);
    return (struct message_sizes){
        .any = (size_t)lesser((int64_t)total, (int64_t)message_bytes),
        .packed = (size_t)lesser((int64_t)total, (int64_t)packed_limit(message_bytes))};
}

struct shard segment_of(const struct plan *plan, const struct bucket *bucket, int32_t index,
                        int32_t rank) {
    const struct shard shard = shard_of(plan, bucket->slots[index], rank);
    const int64_t from = lesser(bucket->from, shard.count);
    return (struct shard){shard.first + from, lesser(shard.count - from, bucket->length)};
}

char *segment_memory(const struct plan *plan, int32_t slot, int buffer, struct shard segment) {
    const struct host_tensor *host = plan_host_tensor(plan, slot);
    char *whole = buffer == GRAD ? host->gradient.dense : host->global.weights;
    return whole + segment.first * element_bytes(plan_tensor(plan, slot)->layout, buffer);
}

optim_message message_of(const struct plan *plan, const struct bucket *bucket, int32_t rank,
                         int buffer, char *staging, enum packing packing) {
    size_t used = 0;
    for (int32_t index = 0; index < bucket->count; index++) {
        const int32_t slot = bucket->slots[index];
        const int width = element_bytes(plan_tensor(plan, slot)->layout, buffer);
        const struct shard segment = segment_of(plan, bucket, index, rank);
        const optim_message in_place = {segment_memory(plan, slot, buffer, segment),
                                        (size_t)(segment.count * width)};
        if (bucket->count == 1)
            return in_place;
        if (packing == PACK)
            memcpy(staging + used, in_place.memory, in_place.bytes);
        else if (packing == UNPACK)
            memcpy(in_place.memory, staging + used, in_place.bytes);
        used += packed_bytes(segment.count, width);
    }
    return (optim_message){staging, used};
}
