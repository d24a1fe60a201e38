#include "checkpoint/rank0_io.h"

#include "base/error.h"

/* Bytes of the file. Like a `struct wanted`, one for no bytes ends the conversation. */
struct reading {
    int64_t offset;
    size_t bytes;
};

static optim_status send_to(optim_optimizer *opt, int32_t rank, void *memory, size_t bytes) {
    return ranks_of(opt)->ops->send(ranks_of(opt)->sharder, ranks_of(opt)->rank, rank,
                                    (optim_message){memory, bytes});
}

static optim_status receive_from(optim_optimizer *opt, int32_t rank, void *memory, size_t bytes) {
    return ranks_of(opt)->ops->send(ranks_of(opt)->sharder, rank, ranks_of(opt)->rank,
                                    (optim_message){memory, bytes});
}

static char *own_bytes(const optim_optimizer *opt, struct wanted wanted) {
    return part_of(tensor_at(opt, slot_of_id(opt, wanted.id)), (int)wanted.buffer).memory +
           wanted.offset;
}

optim_status fetch_part(optim_optimizer *opt, int32_t rank, struct wanted wanted, void *chunk) {
    if (rank == 0)
        return device_copy(device_of(opt), chunk, own_bytes(opt, wanted), wanted.bytes);
    TRY(send_to(opt, rank, &wanted, sizeof wanted));
    return receive_from(opt, rank, chunk, wanted.bytes);
}

optim_status dismiss_ranks(optim_optimizer *opt) {
    struct wanted nothing = {0};
    for (int32_t rank = 1; rank < ranks_of(opt)->size; rank++)
        TRY(send_to(opt, rank, &nothing, sizeof nothing));
    return OPTIM_OK;
}

optim_status serve_parts(optim_optimizer *opt) {
    for (;;) {
        struct wanted wanted = {0};
        TRY(receive_from(opt, 0, &wanted, sizeof wanted));
        if (wanted.bytes == 0)
            return OPTIM_OK;
        TRY(send_to(opt, 0, own_bytes(opt, wanted), wanted.bytes));
    }
}

static optim_status read_chunk(optim_optimizer *opt, struct reading reading, char *chunk) {
    optim_status outcome = OPTIM_OK;
    TRY(send_to(opt, 0, &reading, sizeof reading));
    TRY(receive_from(opt, 0, &outcome, sizeof outcome));
    TRY(outcome);
    return receive_from(opt, 0, chunk, reading.bytes);
}

static bool read_through_rank_0(void *opt, int64_t offset, void *bytes, size_t count) {
    for (int64_t done = 0; done < (int64_t)count; done += IO_BYTES) {
        const struct reading reading = {offset + done, next_io_bytes(done, (int64_t)count)};
        if (read_chunk(opt, reading, (char *)bytes + done) != OPTIM_OK)
            return false;
    }
    return true;
}

/* `outcome` keeps the first read that failed, after which none is tried. */
static optim_status serve_reads(struct loader *loader, int32_t rank, optim_status *outcome) {
    optim_optimizer *opt = loader->opt;
    TRY(send_to(opt, rank, &loader->source.length, sizeof loader->source.length));
    for (;;) {
        struct reading reading = {0};
        TRY(receive_from(opt, rank, &reading, sizeof reading));
        if (reading.bytes == 0)
            return OPTIM_OK;
        if (*outcome == OPTIM_OK)
            *outcome =
                read_at(&loader->source, reading.offset, loader->chunk.memory, reading.bytes);
        TRY(send_to(opt, rank, outcome, sizeof *outcome));
        if (*outcome == OPTIM_OK)
            TRY(send_to(opt, rank, loader->chunk.memory, reading.bytes));
    }
}

static optim_status serve_all(struct loader *loader) {
    optim_status outcome = OPTIM_OK;
    for (int32_t rank = 1; rank < ranks_of(loader->opt)->size; rank++)
        TRY(serve_reads(loader, rank, &outcome));
    return outcome;
}

static optim_status read_from_rank_0(struct loader *loader,
                                     optim_status (*stage)(struct loader *)) {
    struct reading nothing = {0};
    loader->rank0_io = (optim_io){OPTIM_IO_INIT, .user = loader->opt, .read = read_through_rank_0};
    TRY(receive_from(loader->opt, 0, &loader->rank0_io.length, sizeof loader->rank0_io.length));
    const optim_status status = stage(loader);
    TRY(send_to(loader->opt, 0, &nothing, sizeof nothing));
    return status;
}

optim_status read_rank_by_rank(struct loader *loader, optim_status (*stage)(struct loader *)) {
    optim_optimizer *opt = loader->opt;
    if (ranks_of(opt)->rank == 0) {
        TRY(all_reduce_status(ranks_of(opt), stage(loader)));
        return all_reduce_status(ranks_of(opt), serve_all(loader));
    }
    TRY(all_reduce_status(ranks_of(opt), OPTIM_OK));
    return all_reduce_status(ranks_of(opt), read_from_rank_0(loader, stage));
}
