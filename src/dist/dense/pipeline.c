#include "dist/dense/pipeline.h"

#include "base/error.h"
#include "core/step/work.h"
#include "dist/dense/lanes.h"

struct pipeline {
    struct sharder *sharder;
    struct stages stages;
    struct lane lanes[OPTIM_LANES];
    char *averages; /* of one bucket */
};

static size_t lay_out(struct pipeline *pipeline, char *memory) {
    const struct sharder *sharder = pipeline->sharder;
    const struct message_sizes sizes = message_sizes_for(sharder->opt, sharder->limits);
    const int64_t most_elements = (int64_t)(sizes.any / sizeof(uint16_t));
    const int64_t most_padding = (int64_t)BUCKET_TENSORS * BLOCK_ELEMENTS;
    struct bump_allocator bump = {.memory = memory};
    for (int32_t index = 0; index < sharder->lane_count; index++) {
        pipeline->lanes[index].index = index;
        pipeline->lanes[index].sizes = sizes;
        lay_out_lane(sharder, &bump, &pipeline->lanes[index]);
    }
    pipeline->averages = bump_allocate(&bump, most_elements + most_padding, sizeof(float));
    return bump.used;
}

optim_status reserve_buckets(struct sharder *sharder) {
    struct pipeline pipeline = {.sharder = sharder};
    return reserve_exactly(sharder->opt, lay_out(&pipeline, NULL), &sharder->bucket_scratch);
}

/* Makes the bucket the sharder's work list, and averages its gradients unless they are kept. */
static optim_status list_bucket(const struct pipeline *pipeline, const struct lane *lane) {
    struct sharder *sharder = pipeline->sharder;
    const struct bucket *bucket = &lane->bucket;
    struct bump_allocator scratch = {.memory = pipeline->averages};
    struct segment segments[BUCKET_TENSORS];
    const struct addends addends = list_addends(sharder, lane, segments);
    clear_bucket_work(&sharder->list);
    for (int32_t index = 0; index < bucket->count; index++) {
        const int32_t slot = bucket->slots[index];
        const struct device_tensor *tensor = tensor_at(sharder->opt, slot);
        struct segment *segment = &segments[index];
        if (segment->count == 0)
            continue;
        segment->averages =
            pipeline->stages.uses_grad_shards
                ? (char *)grad_shard_of(&sharder->grad_shards, slot)->dense.memory +
                      averaged_bytes(tensor, bucket->from)
                : bump_allocate(&scratch, 1, averaged_bytes(tensor, segment->count));
        TRY(append_slice(
            &sharder->list.work,
            (struct slice){.grad = segment->averages,
                           .first = bucket->from,
                           .count = segment->count,
                           .slot = slot,
                           .grad_dtype = working_dtype(tensor->layout),
                           .advances = bucket->from + segment->count == tensor->count}));
    }
    if (pipeline->stages.reduces)
        return average_segments(sharder, segments, bucket->count, addends);
    return OPTIM_OK;
}

static optim_status work_on(const struct pipeline *pipeline, struct lane *lane) {
    const struct stages *stages = &pipeline->stages;
    struct sharder *sharder = pipeline->sharder;
    if (stages->reduces)
        TRY(finish_exchange(&sharder->comm, lane->index));
    TRY(list_bucket(pipeline, lane));
    if (stages->sum)
        TRY(measure_bucket(&sharder->list, sharder->opt, stages->sum));
    if (!stages->updates)
        return OPTIM_OK;
    TRY(apply_bucket(&sharder->list, sharder->opt, stages->measurement));
    return start_gathering(sharder, lane);
}

/* While one bucket is worked on, this many after it arrive, and the other lanes' weights leave.
 */
static int32_t buckets_ahead(struct stages stages, int32_t lanes) {
    if (!stages.reduces)
        return 0;
    return stages.updates ? lanes / 2 : lanes - 1;
}

optim_status run_buckets(struct sharder *sharder, struct stages stages) {
    const int32_t lanes = sharder->lane_count, ahead = buckets_ahead(stages, lanes);
    struct cutter cutter = {.opt = sharder->opt, .limits = sharder->limits};
    struct pipeline pipeline = {.sharder = sharder, .stages = stages};
    lay_out(&pipeline, sharder->bucket_scratch.memory);

    int64_t started = 0, worked = 0;
    for (;; started++) {
        struct lane *lane = &pipeline.lanes[started % lanes];
        TRY(finish_gathering(sharder, lane));
        if (!cut_bucket(&cutter, &lane->bucket))
            break;
        if (stages.reduces)
            TRY(start_reducing(sharder, lane));
        if (started >= ahead)
            TRY(work_on(&pipeline, &pipeline.lanes[worked++ % lanes]));
    }
    for (; worked < started; worked++)
        TRY(work_on(&pipeline, &pipeline.lanes[worked % lanes]));
    /* The oldest first, so that unpacking it does not wait for a later one. */
    for (int32_t later = 0; later < lanes; later++)
        TRY(finish_gathering(sharder, &pipeline.lanes[(started + later) % lanes]));
    return OPTIM_OK;
}
