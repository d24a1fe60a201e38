#include "dist/pipeline.h"

#include "base/error.h"

/* One bucket in flight, with room for a message from and for every rank. */
struct lane {
    struct bucket bucket;
    char *incoming, *packed;
    bool gathering;
};

struct pipeline {
    struct sharder *sharder;
    const struct plan *plan;
    struct stages stages;
    struct message_sizes sizes;
    struct lane lanes[OPTIM_LANES];
    char *averaged; /* for the next bucket */
    struct chunk_sum *chunk_sums;
};

static size_t lay_out(struct pipeline *pipeline, struct sharder *sharder, char *memory) {
    const int32_t ranks = sharder->link.size;
    const struct message_sizes sizes =
        message_sizes_for(sharder->plan, sharder->link.message_bytes);
    const int64_t most_elements = (int64_t)(sizes.any / sizeof(uint16_t));
    const int64_t most_padding = (int64_t)BUCKET_TENSORS * BLOCK_ELEMENTS;
    struct carver carver = {.memory = memory};
    pipeline->sharder = sharder;
    pipeline->plan = sharder->plan;
    pipeline->sizes = sizes;
    for (int32_t i = 0; i < sharder->lane_count; i++) {
        pipeline->lanes[i].incoming = carve(&carver, ranks - 1, sizes.any);
        pipeline->lanes[i].packed = carve(&carver, ranks, sizes.packed);
    }
    pipeline->averaged = carve(&carver, most_elements + most_padding, sizeof(float));
    pipeline->chunk_sums =
        carve(&carver, chunks_in(most_elements) + BUCKET_TENSORS, sizeof(struct chunk_sum));
    return carver.used;
}

/* Exactly this much, since these blocks are large and seldom grow. */
static optim_status reserve_exactly(struct plan *plan, size_t bytes, struct block *block) {
    if (bytes <= block->bytes)
        return OPTIM_OK;
    heap_release(&plan->engine.heap, ON_DEVICE, block);
    TRY(heap_allocate(&plan->engine.heap, ON_DEVICE, bytes, block));
    heap_advise(&plan->engine.heap, block, false);
    return OPTIM_OK;
}

optim_status reserve_buckets(struct sharder *sharder) {
    struct pipeline pipeline;
    return reserve_exactly(sharder->plan, lay_out(&pipeline, sharder, NULL),
                           &sharder->bucket_scratch);
}

optim_status reserve_grad_shard(struct plan *plan) {
    struct carver carver = {0};
    for (int32_t i = 0; i < plan->work.count; i++) {
        const struct slot *slot = &plan->engine.slots[plan->work.items[i].slot];
        carve(&carver, 1, averaged_bytes(slot, slot->count));
    }
    return reserve_exactly(plan, carver.used, &plan->team.grad_shard);
}

/* `rank` is another than this one. */
static char *incoming_from(const struct pipeline *pipeline, const struct lane *lane, int32_t rank) {
    return lane->incoming +
           (size_t)(rank - (rank > pipeline->plan->team.rank)) * pipeline->sizes.any;
}

static char *packed_for(const struct pipeline *pipeline, const struct lane *lane, int32_t rank) {
    return lane->packed + (size_t)rank * pipeline->sizes.packed;
}

static optim_status start_reducing(struct pipeline *pipeline, int32_t index) {
    const struct lane *lane = &pipeline->lanes[index];
    struct link *link = &pipeline->sharder->link;
    const size_t own_bytes =
        message_of(pipeline->plan, &lane->bucket, link->rank, GRAD, NULL, SIZE_ONLY).bytes;
    for (int32_t rank = 0; rank < link->size; rank++) {
        if (rank == link->rank)
            continue;
        link->sends[rank] = message_of(pipeline->plan, &lane->bucket, rank, GRAD,
                                       packed_for(pipeline, lane, rank), PACK);
        link->receives[rank] = (optim_message){incoming_from(pipeline, lane, rank), own_bytes};
    }
    return start_exchange(link, index);
}

static optim_status start_gathering(struct pipeline *pipeline, int32_t index) {
    struct lane *lane = &pipeline->lanes[index];
    struct link *link = &pipeline->sharder->link;
    for (int32_t rank = 0; rank < link->size; rank++)
        link->receives[rank] =
            message_of(pipeline->plan, &lane->bucket, rank, WEIGHTS,
                       packed_for(pipeline, lane, rank), rank == link->rank ? PACK : SIZE_ONLY);
    for (int32_t rank = 0; rank < link->size; rank++)
        link->sends[rank] = link->receives[link->rank];
    lane->gathering = true;
    return start_exchange(link, index);
}

static optim_status finish_gathering(struct pipeline *pipeline, int32_t index) {
    struct lane *lane = &pipeline->lanes[index];
    struct link *link = &pipeline->sharder->link;
    if (!lane->gathering)
        return OPTIM_OK;
    lane->gathering = false;
    TRY(finish_exchange(link, index));
    for (int32_t rank = 0; rank < link->size; rank++)
        if (rank != link->rank)
            message_of(pipeline->plan, &lane->bucket, rank, WEIGHTS,
                       packed_for(pipeline, lane, rank), UNPACK);
    return OPTIM_OK;
}

/* `offset` is the segment's in each message. */
static void average_segment(const struct pipeline *pipeline, const struct lane *lane, int32_t id,
                            struct shard segment, size_t offset, char *averaged) {
    const struct plan *plan = pipeline->plan;
    const char **addends = pipeline->sharder->addends;
    const int64_t starts[] = {0, plan->team.size};
    for (int32_t rank = 0; rank < plan->team.size; rank++)
        addends[rank] = rank == plan->team.rank ? segment_memory(plan, id, GRAD, segment)
                                                : incoming_from(pipeline, lane, rank) + offset;
    average(plan, (struct averages){.values = averaged,
                                    .grads = addends,
                                    .starts = starts,
                                    .count = 1,
                                    .width = segment.count,
                                    .dtype = plan->engine.slots[id].layout.grad,
                                    .divisor = plan->team.size});
}

static optim_status view_bucket(struct pipeline *pipeline, const struct lane *lane) {
    const struct plan *plan = pipeline->plan;
    struct view *view = &pipeline->sharder->view;
    struct carver values = {.memory = pipeline->averaged};
    size_t offset = 0;
    empty_view(view, pipeline->chunk_sums);
    for (int32_t index = 0; index < lane->bucket.count; index++) {
        const int32_t id = lane->bucket.ids[index];
        const struct slot *slot = &plan->engine.slots[id];
        const struct shard segment = segment_of(plan, &lane->bucket, index, plan->team.rank);
        if (segment.count == 0)
            continue;
        char *averaged = carve(&values, 1, averaged_bytes(slot, segment.count));
        if (pipeline->stages.reduces)
            average_segment(pipeline, lane, id, segment, offset, averaged);
        offset += packed_bytes(segment.count, element_bytes(slot->layout, GRAD));
        TRY(view_elements(view, slot, lane->bucket.from, segment.count, averaged));
    }
    if (pipeline->stages.uses_shard && values.used > 0)
        pipeline->averaged += values.used;
    return OPTIM_OK;
}

static optim_status work_on(struct pipeline *pipeline, int32_t index) {
    const struct stages *stages = &pipeline->stages;
    struct sharder *sharder = pipeline->sharder;
    if (stages->reduces)
        TRY(finish_exchange(&sharder->link, index));
    TRY(view_bucket(pipeline, &pipeline->lanes[index]));
    if (stages->sum)
        TRY(measure_view(&sharder->view, stages->sum));
    if (!stages->updates)
        return OPTIM_OK;
    TRY(apply_view(&sharder->view, stages->measurement));
    return start_gathering(pipeline, index);
}

/* While one bucket is worked on, this many after it arrive, and the other lanes' weights leave. */
static int32_t buckets_ahead(struct stages stages, int32_t lanes) {
    if (!stages.reduces)
        return 0;
    return stages.updates ? lanes / 2 : lanes - 1;
}

optim_status run_buckets(struct sharder *sharder, struct stages stages) {
    const int32_t lanes = sharder->lane_count, ahead = buckets_ahead(stages, lanes);
    struct cutter cutter = {.plan = sharder->plan, .message_bytes = sharder->link.message_bytes};
    struct pipeline pipeline = {.stages = stages};
    lay_out(&pipeline, sharder, sharder->bucket_scratch.memory);
    if (stages.uses_shard)
        pipeline.averaged = sharder->plan->team.grad_shard.memory;

    int64_t started = 0, worked = 0;
    for (;; started++) {
        const int32_t index = (int32_t)(started % lanes);
        TRY(finish_gathering(&pipeline, index));
        if (!cut_bucket(&cutter, &pipeline.lanes[index].bucket))
            break;
        if (stages.reduces)
            TRY(start_reducing(&pipeline, index));
        if (started >= ahead)
            TRY(work_on(&pipeline, (int32_t)(worked++ % lanes)));
    }
    for (; worked < started; worked++)
        TRY(work_on(&pipeline, (int32_t)(worked % lanes)));
    for (int32_t index = 0; index < lanes; index++)
        TRY(finish_gathering(&pipeline, index));
    return OPTIM_OK;
}
