#include "checkpoint/rank0_io.h"

#include "base/error.h"

/* Bytes of the file. Like a `struct wanted`, one for no bytes ends the conversation. */
struct reading {
    int64_t offset;
    size_t bytes;
};

static optim_status send_to(struct plan *plan, int32_t rank, void *memory, size_t bytes) {
    return plan_ranks(plan)->ops->send(plan_ranks(plan)->sharder, plan_ranks(plan)->rank, rank,
                                       (optim_message){memory, bytes});
}

static optim_status receive_from(struct plan *plan, int32_t rank, void *memory, size_t bytes) {
    return plan_ranks(plan)->ops->send(plan_ranks(plan)->sharder, rank, plan_ranks(plan)->rank,
                                       (optim_message){memory, bytes});
}

static char *own_bytes(const struct plan *plan, struct wanted wanted) {
    return part_of(plan_tensor(plan, plan_slot_of(plan, wanted.id)), (int)wanted.buffer).memory +
           wanted.offset;
}

optim_status fetch_part(struct plan *plan, int32_t rank, struct wanted wanted, void *chunk) {
    if (rank == 0)
        return device_copy(plan_device(plan), chunk, own_bytes(plan, wanted), wanted.bytes);
    TRY(send_to(plan, rank, &wanted, sizeof wanted));
    return receive_from(plan, rank, chunk, wanted.bytes);
}

optim_status dismiss_ranks(struct plan *plan) {
    struct wanted nothing = {0};
    for (int32_t rank = 1; rank < plan_ranks(plan)->size; rank++)
        TRY(send_to(plan, rank, &nothing, sizeof nothing));
    return OPTIM_OK;
}

optim_status serve_parts(struct plan *plan) {
    for (;;) {
        struct wanted wanted = {0};
        TRY(receive_from(plan, 0, &wanted, sizeof wanted));
        if (wanted.bytes == 0)
            return OPTIM_OK;
        TRY(send_to(plan, 0, own_bytes(plan, wanted), wanted.bytes));
    }
}

static optim_status read_chunk(struct plan *plan, struct reading reading, char *chunk) {
    optim_status outcome = OPTIM_OK;
    TRY(send_to(plan, 0, &reading, sizeof reading));
    TRY(receive_from(plan, 0, &outcome, sizeof outcome));
    TRY(outcome);
    return receive_from(plan, 0, chunk, reading.bytes);
}

static bool read_through_rank_0(void *plan, int64_t offset, void *bytes, size_t count) {
    for (int64_t done = 0; done < (int64_t)count; done += IO_BYTES) {
        const struct reading reading = {offset + done, next_io_bytes(done, (int64_t)count)};
        if (read_chunk(plan, reading, (char *)bytes + done) != OPTIM_OK)
            return false;
    }
    return true;
}

/* `outcome` keeps the first read that failed, after which none is tried. */
static optim_status serve_reads(struct loader *loader, int32_t rank, optim_status *outcome) {
    struct plan *plan = loader->plan;
    TRY(send_to(plan, rank, &loader->source.length, sizeof loader->source.length));
    for (;;) {
        struct reading reading = {0};
        TRY(receive_from(plan, rank, &reading, sizeof reading));
        if (reading.bytes == 0)
            return OPTIM_OK;
        if (*outcome == OPTIM_OK)
            *outcome =
                read_at(&loader->source, reading.offset, loader->chunk.memory, reading.bytes);
        TRY(send_to(plan, rank, outcome, sizeof *outcome));
        if (*outcome == OPTIM_OK)
            TRY(send_to(plan, rank, loader->chunk.memory, reading.bytes));
    }
}

static optim_status serve_all(struct loader *loader) {
    optim_status outcome = OPTIM_OK;
    for (int32_t rank = 1; rank < plan_ranks(loader->plan)->size; rank++)
        TRY(serve_reads(loader, rank, &outcome));
    return outcome;
}

static optim_status read_from_rank_0(struct loader *loader,
                                     optim_status (*stage)(struct loader *)) {
    struct reading nothing = {0};
    loader->rank0_io = (optim_io){OPTIM_IO_INIT, .user = loader->plan, .read = read_through_rank_0};
    TRY(receive_from(loader->plan, 0, &loader->rank0_io.length, sizeof loader->rank0_io.length));
    const optim_status status = stage(loader);
    TRY(send_to(loader->plan, 0, &nothing, sizeof nothing));
    return status;
}

optim_status read_rank_by_rank(struct loader *loader, optim_status (*stage)(struct loader *)) {
    struct plan *plan = loader->plan;
    if (plan_ranks(plan)->rank == 0) {
        TRY(all_reduce_status(plan_ranks(plan), stage(loader)));
        return all_reduce_status(plan_ranks(plan), serve_all(loader));
    }
    TRY(all_reduce_status(plan_ranks(plan), OPTIM_OK));
    return all_reduce_status(plan_ranks(plan), read_from_rank_0(loader, stage));
}
