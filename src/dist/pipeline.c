#include "dist/pipeline.h"

#include "base/error.h"
#include "core/work.h"

/* One bucket in flight, with room for a message from and for every rank. */
struct channel {
    struct bucket bucket;
    char *incoming, *packed;
    bool gathering;
};

struct pipeline {
    struct sharder *sharder;
    const struct plan *plan;
    struct stages stages;
    struct message_sizes sizes;
    struct channel channels[OPTIM_LANES];
    char *averaged; /* for the next bucket */
};

static size_t lay_out(struct pipeline *pipeline, struct sharder *sharder, char *memory) {
    const int32_t ranks = sharder->comm.size;
    const struct message_sizes sizes =
        message_sizes_for(sharder->plan, sharder->comm.message_bytes);
    const int64_t most_elements = (int64_t)(sizes.any / sizeof(uint16_t));
    const int64_t most_padding = (int64_t)BUCKET_TENSORS * BLOCK_ELEMENTS;
    struct bump_allocator bump = {.memory = memory};
    pipeline->sharder = sharder;
    pipeline->plan = sharder->plan;
    pipeline->sizes = sizes;
    for (int32_t i = 0; i < sharder->channel_count; i++) {
        pipeline->channels[i].incoming = bump_allocate(&bump, ranks - 1, sizes.any);
        pipeline->channels[i].packed = bump_allocate(&bump, ranks, sizes.packed);
    }
    pipeline->averaged = bump_allocate(&bump, most_elements + most_padding, sizeof(float));
    return bump.used;
}

/* Exactly this much, since these allocations are large and seldom grow. */
static optim_status reserve_exactly(struct plan *plan, size_t bytes,
                                    struct allocation *allocation) {
    if (bytes <= allocation->bytes)
        return OPTIM_OK;
    heap_release(plan_heap(plan), ON_DEVICE, allocation);
    TRY(heap_allocate(plan_heap(plan), ON_DEVICE, bytes, allocation));
    heap_advise(plan_heap(plan), allocation, false);
    return OPTIM_OK;
}

optim_status reserve_buckets(struct sharder *sharder) {
    struct pipeline pipeline;
    return reserve_exactly(sharder->plan, lay_out(&pipeline, sharder, NULL),
                           &sharder->bucket_scratch);
}

optim_status reserve_grad_shard(struct sharder *sharder) {
    struct plan *plan = sharder->plan;
    struct bump_allocator bump = {0};
    for (int32_t i = 0; i < plan_work(plan)->count; i++) {
        const struct device_tensor *tensor = plan_tensor(plan, plan_work(plan)->slices[i].slot);
        bump_allocate(&bump, 1, averaged_bytes(tensor, tensor->count));
    }
    return reserve_exactly(plan, bump.used, &sharder->grad_shard);
}

/* `rank` is another than this one. */
static char *incoming_from(const struct pipeline *pipeline, const struct channel *channel,
                           int32_t rank) {
    return channel->incoming +
           (size_t)(rank - (rank > plan_ranks(pipeline->plan)->rank)) * pipeline->sizes.any;
}

static char *packed_for(const struct pipeline *pipeline, const struct channel *channel,
                        int32_t rank) {
    return channel->packed + (size_t)rank * pipeline->sizes.packed;
}

static optim_status start_reducing(struct pipeline *pipeline, int32_t index) {
    const struct channel *channel = &pipeline->channels[index];
    struct communicator *comm = &pipeline->sharder->comm;
    const size_t own_bytes =
        message_of(pipeline->plan, &channel->bucket, comm->rank, GRAD, NULL, SIZE_ONLY).bytes;
    for (int32_t rank = 0; rank < comm->size; rank++) {
        if (rank == comm->rank)
            continue;
        comm->sends[rank] = message_of(pipeline->plan, &channel->bucket, rank, GRAD,
                                       packed_for(pipeline, channel, rank), PACK);
        comm->receives[rank] = (optim_message){incoming_from(pipeline, channel, rank), own_bytes};
    }
    return start_exchange(comm, index);
}

static optim_status start_gathering(struct pipeline *pipeline, int32_t index) {
    struct channel *channel = &pipeline->channels[index];
    struct communicator *comm = &pipeline->sharder->comm;
    for (int32_t rank = 0; rank < comm->size; rank++)
        comm->receives[rank] =
            message_of(pipeline->plan, &channel->bucket, rank, WEIGHTS,
                       packed_for(pipeline, channel, rank), rank == comm->rank ? PACK : SIZE_ONLY);
    for (int32_t rank = 0; rank < comm->size; rank++)
        comm->sends[rank] = comm->receives[comm->rank];
    channel->gathering = true;
    return start_exchange(comm, index);
}

static optim_status finish_gathering(struct pipeline *pipeline, int32_t index) {
    struct channel *channel = &pipeline->channels[index];
    struct communicator *comm = &pipeline->sharder->comm;
    if (!channel->gathering)
        return OPTIM_OK;
    channel->gathering = false;
    TRY(finish_exchange(comm, index));
    for (int32_t rank = 0; rank < comm->size; rank++)
        if (rank != comm->rank)
            message_of(pipeline->plan, &channel->bucket, rank, WEIGHTS,
                       packed_for(pipeline, channel, rank), UNPACK);
    return OPTIM_OK;
}

/* `offset` is the segment's in each message. */
static void average_segment(const struct pipeline *pipeline, const struct channel *channel,
                            int32_t slot, struct shard segment, size_t offset, char *averaged) {
    const struct plan *plan = pipeline->plan;
    const char **addends = pipeline->sharder->addends;
    const int64_t starts[] = {0, plan_ranks(plan)->size};
    for (int32_t rank = 0; rank < plan_ranks(plan)->size; rank++)
        addends[rank] = rank == plan_ranks(plan)->rank
                            ? segment_memory(plan, slot, GRAD, segment)
                            : incoming_from(pipeline, channel, rank) + offset;
    average(plan, (struct averages){.values = averaged,
                                    .grads = addends,
                                    .starts = starts,
                                    .count = 1,
                                    .width = segment.count,
                                    .dtype = plan_tensor(plan, slot)->layout.grad,
                                    .divisor = plan_ranks(plan)->size});
}

static optim_status list_bucket(struct pipeline *pipeline, const struct channel *channel) {
    const struct plan *plan = pipeline->plan;
    struct short_list *list = &pipeline->sharder->list;
    struct bump_allocator values = {.memory = pipeline->averaged};
    size_t offset = 0;
    empty_list(list);
    for (int32_t index = 0; index < channel->bucket.count; index++) {
        const int32_t slot = channel->bucket.slots[index];
        const struct device_tensor *tensor = plan_tensor(plan, slot);
        const struct shard segment =
            segment_of(plan, &channel->bucket, index, plan_ranks(plan)->rank);
        if (segment.count == 0)
            continue;
        char *averaged = bump_allocate(&values, 1, averaged_bytes(tensor, segment.count));
        if (pipeline->stages.reduces)
            average_segment(pipeline, channel, slot, segment, offset, averaged);
        offset += packed_bytes(segment.count, element_bytes(tensor->layout, GRAD));
        const int64_t first = channel->bucket.from;
        TRY(append_slice(&list->work,
                         (struct slice){.grad = averaged,
                                        .first = first,
                                        .count = segment.count,
                                        .slot = slot,
                                        .grad_dtype = working_dtype(tensor->layout),
                                        .advances = first + segment.count == tensor->count}));
    }
    if (pipeline->stages.uses_shard && values.used > 0)
        pipeline->averaged += values.used;
    return OPTIM_OK;
}

static optim_status work_on(struct pipeline *pipeline, int32_t index) {
    const struct stages *stages = &pipeline->stages;
    struct sharder *sharder = pipeline->sharder;
    if (stages->reduces)
        TRY(finish_exchange(&sharder->comm, index));
    TRY(list_bucket(pipeline, &pipeline->channels[index]));
    if (stages->sum)
        TRY(measure_list(&sharder->list, sharder->plan, stages->sum));
    if (!stages->updates)
        return OPTIM_OK;
    TRY(apply_list(&sharder->list, sharder->plan, stages->measurement));
    return start_gathering(pipeline, index);
}

/* While one bucket is worked on, this many after it arrive, and the other channels' weights leave.
 */
static int32_t buckets_ahead(struct stages stages, int32_t channels) {
    if (!stages.reduces)
        return 0;
    return stages.updates ? channels / 2 : channels - 1;
}

optim_status run_buckets(struct sharder *sharder, struct stages stages) {
    const int32_t channels = sharder->channel_count, ahead = buckets_ahead(stages, channels);
    struct cutter cutter = {.plan = sharder->plan, .message_bytes = sharder->comm.message_bytes};
    struct pipeline pipeline = {.stages = stages};
    lay_out(&pipeline, sharder, sharder->bucket_scratch.memory);
    if (stages.uses_shard)
        pipeline.averaged = sharder->grad_shard.memory;

    int64_t started = 0, worked = 0;
    for (;; started++) {
        const int32_t index = (int32_t)(started % channels);
        TRY(finish_gathering(&pipeline, index));
        if (!cut_bucket(&cutter, &pipeline.channels[index].bucket))
            break;
        if (stages.reduces)
            TRY(start_reducing(&pipeline, index));
        if (started >= ahead)
            TRY(work_on(&pipeline, (int32_t)(worked++ % channels)));
    }
    for (; worked < started; worked++)
        TRY(work_on(&pipeline, (int32_t)(worked % channels)));
    for (int32_t index = 0; index < channels; index++)
        TRY(finish_gathering(&pipeline, index));
    return OPTIM_OK;
}
