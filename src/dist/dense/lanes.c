#include "dist/dense/lanes.h"

#include "base/error.h"

optim_status average_segments(struct sharder *sharder, const struct segment *segments,
                              int32_t count, struct addends addends) {
    const struct device *device = device_of(sharder->opt);
    const int64_t starts[] = {0, addends.count};
    if (gpu_of(sharder))
        return gpu_of(sharder)->average(device, segments, count, &addends);
    for (const struct segment *segment = segments; segment < segments + count; segment++) {
        for (int32_t i = 0; i < addends.count; i++)
            sharder->addends[i] = addend_at(&addends, segment->own, segment->others, i);
        device->backend->average(device, &(struct averages){.values = segment->averages,
                                                            .grads = sharder->addends,
                                                            .starts = starts,
                                                            .count = 1,
                                                            .width = segment->count,
                                                            .dtype = segment->dtype,
                                                            .divisor = addends.divisor});
    }
    return OPTIM_OK;
}

void lay_out_lane(const struct sharder *sharder, struct bump_allocator *bump, struct lane *lane) {
    const int32_t ranks = sharder->comm.size;
    lane->incoming =
        bump_allocate(bump, sharder->limits.is_native ? 0 : ranks - 1, lane->sizes.any);
    lane->packed = bump_allocate(bump, ranks, lane->sizes.packed);
}

static bool is_packed(const struct sharder *sharder, const struct lane *lane) {
    return sharder->limits.is_native || lane->bucket.count > 1;
}

static struct layout layout_at(const struct sharder *sharder, const struct lane *lane,
                               int32_t index) {
    return tensor_at(sharder->opt, lane->bucket.slots[index])->layout;
}

/* What a piece of GRAD or WEIGHTS takes in a packed message. */
static size_t room_for(const struct sharder *sharder, const struct lane *lane, int32_t index,
                       int32_t rank, int buffer) {
    const struct layout layout = layout_at(sharder, lane, index);
    const int dtype = buffer == GRAD ? message_dtype(sharder->limits, layout) : layout.weights;
    return packed_bytes(
        (size_t)(piece_of(sharder->opt, &lane->bucket, index, rank).count * dtype_bytes(dtype)));
}

enum packing { SIZE_ONLY, PACK, UNPACK };

/* A rank's part of a bucket's GRAD or WEIGHTS. Flush the copies before it is used. */
static optim_message message_of(struct sharder *sharder, const struct lane *lane, int32_t rank,
                                int buffer, enum packing packing) {
    if (!is_packed(sharder, lane))
        return piece_memory(sharder->opt, &lane->bucket, 0, rank, buffer);
    char *start = lane->packed + (size_t)rank * lane->packed_stride, *end = start;
    for (int32_t index = 0; index < lane->bucket.count; index++) {
        const optim_message piece = piece_memory(sharder->opt, &lane->bucket, index, rank, buffer);
        if (packing != SIZE_ONLY)
            add_copy(&sharder->copies, packing == PACK
                                           ? (struct copy){end, piece.memory, piece.bytes}
                                           : (struct copy){piece.memory, end, piece.bytes});
        end += room_for(sharder, lane, index, rank, buffer);
    }
    return (optim_message){start, (size_t)(end - start)};
}

/* A native collective takes parts of one length, end to end. */
static void choose_stride(struct sharder *sharder, struct lane *lane, int buffer) {
    size_t longest = 0;
    lane->packed_stride = lane->sizes.packed;
    if (!sharder->limits.is_native)
        return;
    for (int32_t rank = 0; rank < sharder->comm.size; rank++) {
        const size_t bytes = message_of(sharder, lane, rank, buffer, SIZE_ONLY).bytes;
        longest = bytes > longest ? bytes : longest;
    }
    lane->packed_stride = longest;
}

/* Packs every rank's part of the gradients in f32, each piece as the average of itself alone. */
static optim_status pack_widened(struct sharder *sharder, const struct lane *lane) {
    const struct addends alone = {.count = 1, .divisor = 1};
    struct segment segments[BUCKET_TENSORS];
    int32_t count = 0;
    for (int32_t rank = 0; rank < sharder->comm.size; rank++) {
        char *to = lane->packed + (size_t)rank * lane->packed_stride;
        if (count + lane->bucket.count > BUCKET_TENSORS) {
            TRY(average_segments(sharder, segments, count, alone));
            count = 0;
        }
        for (int32_t index = 0; index < lane->bucket.count; index++) {
            const optim_message piece =
                piece_memory(sharder->opt, &lane->bucket, index, rank, GRAD);
            const int dtype = layout_at(sharder, lane, index).grad;
            segments[count++] = (struct segment){to, piece.memory, piece.memory,
                                                 (int64_t)piece.bytes / dtype_bytes(dtype), dtype};
            to += room_for(sharder, lane, index, rank, GRAD);
        }
    }
    return average_segments(sharder, segments, count, alone);
}

static optim_status start_native_sum(struct sharder *sharder, const struct lane *lane) {
    const struct layout layout = layout_at(sharder, lane, 0);
    const int dtype = message_dtype(sharder->limits, layout);
    for (int32_t rank = 0; dtype == layout.grad && rank < sharder->comm.size; rank++)
        message_of(sharder, lane, rank, GRAD, PACK);
    TRY(dtype == layout.grad ? flush_copies(&sharder->copies) : pack_widened(sharder, lane));
    return start_reduce_scatter(&sharder->comm, lane->index, lane->packed, lane->packed_stride,
                                dtype);
}

static optim_status start_messages(struct communicator *comm, const struct lane *lane) {
    comm->sends[comm->rank] = comm->receives[comm->rank] = (optim_message){0};
    return start_exchange(comm, lane->index, comm->sends, comm->receives);
}

optim_status start_reducing(struct sharder *sharder, struct lane *lane) {
    struct communicator *comm = &sharder->comm;
    choose_stride(sharder, lane, GRAD);
    if (sharder->limits.is_native)
        return start_native_sum(sharder, lane);
    const size_t own_bytes = message_of(sharder, lane, comm->rank, GRAD, SIZE_ONLY).bytes;
    for (int32_t rank = 0; rank < comm->size; rank++)
        if (rank != comm->rank)
            comm->sends[rank] = message_of(sharder, lane, rank, GRAD, PACK);
    TRY(flush_copies(&sharder->copies));
    for (int32_t other = 0; other < comm->size - 1; other++)
        comm->receives[other + (other >= comm->rank)] =
            (optim_message){lane->incoming + (size_t)other * lane->sizes.any, own_bytes};
    return start_messages(comm, lane);
}

struct addends list_addends(const struct sharder *sharder, const struct lane *lane,
                            struct segment segments[BUCKET_TENSORS]) {
    const int32_t rank = sharder->comm.rank, ranks = sharder->comm.size;
    const bool is_summed = sharder->limits.is_native;
    const char *arrived =
        is_summed ? lane->packed + (size_t)rank * lane->packed_stride : lane->incoming;
    for (int32_t index = 0; index < lane->bucket.count; index++) {
        const optim_message own = piece_memory(sharder->opt, &lane->bucket, index, rank, GRAD);
        segments[index] = (struct segment){
            .own = is_summed ? arrived : own.memory,
            .others = arrived,
            .count = piece_of(sharder->opt, &lane->bucket, index, rank).count,
            .dtype = message_dtype(sharder->limits, layout_at(sharder, lane, index))};
        arrived += room_for(sharder, lane, index, rank, GRAD);
    }
    if (is_summed)
        return (struct addends){.count = 1, .divisor = ranks};
    return (struct addends){
        .stride = lane->sizes.any, .count = ranks, .own = rank, .divisor = ranks};
}

optim_status start_gathering(struct sharder *sharder, struct lane *lane) {
    struct communicator *comm = &sharder->comm;
    choose_stride(sharder, lane, WEIGHTS);
    const optim_message own = message_of(sharder, lane, comm->rank, WEIGHTS, PACK);
    TRY(flush_copies(&sharder->copies));
    lane->gathering = true;
    if (sharder->limits.is_native)
        return start_all_gather(comm, lane->index, lane->packed, lane->packed_stride);
    for (int32_t rank = 0; rank < comm->size; rank++) {
        comm->sends[rank] = own;
        comm->receives[rank] = message_of(sharder, lane, rank, WEIGHTS, SIZE_ONLY);
    }
    return start_messages(comm, lane);
}

optim_status finish_gathering(struct sharder *sharder, struct lane *lane) {
    if (!lane->gathering)
        return OPTIM_OK;
    lane->gathering = false;
    TRY(finish_exchange(&sharder->comm, lane->index));
    for (int32_t rank = 0; rank < sharder->comm.size; rank++)
        if (rank != sharder->comm.rank)
            message_of(sharder, lane, rank, WEIGHTS, UNPACK);
    return flush_copies(&sharder->copies);
}
