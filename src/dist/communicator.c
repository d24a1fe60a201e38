#include "dist/communicator.h"

#include <string.h>

#include "base/check.h"

optim_status open_communicator(struct communicator *comm, const optim_collectives *collectives) {
    REQUIRE(collectives->open);
    REQUIRE(collectives->maximum);
    REQUIRE(collectives->start);
    REQUIRE(collectives->wait);
    REQUIRE(collectives->close);
    *comm = (struct communicator){.collectives = *collectives};
    const char *trouble =
        collectives->open(collectives->user, &comm->handle, &comm->rank, &comm->size);
    if (trouble)
        return FAIL(OPTIM_ERROR_TRANSPORT, "cannot reach the other ranks: %s", trouble);
    comm->is_open = true;
    if (comm->rank >= 0 && comm->rank < comm->size)
        return OPTIM_OK;
    close_communicator(comm);
    return FAIL(OPTIM_ERROR_INVALID, "open gave rank %d of %d", comm->rank, comm->size);
}

void close_communicator(struct communicator *comm) {
    if (!comm->is_open)
        return;
    if (comm->collectives.stop && !comm->collectives.stop(comm->handle) && comm->heap)
        comm->heap->keeps_all = true;
    comm->collectives.close(comm->handle);
    comm->is_open = false;
}

static optim_status check_open(const struct communicator *comm) {
    if (comm->is_open)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_TRANSPORT,
                "the ranks have parted, after a failed exchange or an optim_destroy on one");
}

static optim_status outcome_of(struct communicator *comm, const char *trouble) {
    if (!trouble)
        return OPTIM_OK;
    set_error("an exchange between ranks failed: %s", trouble);
    close_communicator(comm);
    return OPTIM_ERROR_TRANSPORT;
}

optim_status all_reduce_maximum(struct communicator *comm, int64_t *values, size_t count) {
    TRY(check_open(comm));
    return outcome_of(comm, comm->collectives.maximum(comm->handle, values, (int32_t)count));
}

static optim_status start(struct communicator *comm, int32_t channel, const optim_message *sends,
                          const optim_message *receives) {
    TRY(check_open(comm));
    return outcome_of(comm, comm->collectives.start(comm->handle, channel, sends, receives, NULL));
}

static void drop_own_messages(const struct communicator *comm) {
    comm->sends[comm->rank] = comm->receives[comm->rank] = (optim_message){0};
}

optim_status start_exchange(struct communicator *comm, int32_t channel) {
    drop_own_messages(comm);
    return start(comm, channel, comm->sends, comm->receives);
}

optim_status finish_exchange(struct communicator *comm, int32_t channel) {
    TRY(check_open(comm));
    return outcome_of(comm, comm->collectives.wait(comm->handle, channel, NULL));
}

/* Takes up to `most` bytes off the front of a message. */
static optim_message take_front(optim_message *message, size_t most) {
    const optim_message front = {message->memory, message->bytes < most ? message->bytes : most};
    if (front.bytes > 0)
        *message =
            (optim_message){(char *)front.memory + front.bytes, message->bytes - front.bytes};
    return front;
}

optim_status send_and_receive(struct communicator *comm) {
    drop_own_messages(comm);
    for (;;) {
        size_t moved = 0;
        for (int32_t rank = 0; rank < comm->size; rank++) {
            comm->round_sends[rank] = take_front(&comm->sends[rank], comm->message_bytes);
            comm->round_receives[rank] = take_front(&comm->receives[rank], comm->message_bytes);
            moved += comm->round_sends[rank].bytes + comm->round_receives[rank].bytes;
        }
        if (moved == 0)
            return OPTIM_OK;
        TRY(start(comm, 0, comm->round_sends, comm->round_receives));
        TRY(finish_exchange(comm, 0));
    }
}

optim_status send_message(struct communicator *comm, int32_t from, int32_t to,
                          optim_message message) {
    const optim_message none = {0};
    const bool is_short = message.bytes <= sizeof comm->short_message;
    const optim_message moved = {is_short ? comm->short_message : message.memory, message.bytes};
    if (is_short && comm->rank == from)
        memcpy(moved.memory, message.memory, message.bytes);
    for (int32_t rank = 0; rank < comm->size; rank++) {
        comm->sends[rank] = rank == to ? moved : none;
        comm->receives[rank] = rank == from ? moved : none;
    }
    TRY(send_and_receive(comm));
    if (is_short && comm->rank == to)
        memcpy(message.memory, moved.memory, message.bytes);
    return OPTIM_OK;
}

static optim_message part_of_rank(struct partition parts, int32_t rank) {
    const size_t first = (size_t)(parts.starts ? parts.starts[rank] : rank);
    const size_t count = parts.starts ? (size_t)parts.starts[rank + 1] - first : 1;
    if (count == 0)
        return (optim_message){0};
    return (optim_message){(char *)parts.memory + first * parts.unit_bytes,
                           count * parts.unit_bytes};
}

optim_status all_gather(struct communicator *comm, struct partition parts) {
    for (int32_t rank = 0; rank < comm->size; rank++) {
        comm->sends[rank] = part_of_rank(parts, comm->rank);
        comm->receives[rank] = part_of_rank(parts, rank);
    }
    return send_and_receive(comm);
}

optim_status all_to_all(struct communicator *comm, struct partition out, struct partition in) {
    for (int32_t rank = 0; rank < comm->size; rank++) {
        comm->sends[rank] = part_of_rank(out, rank);
        comm->receives[rank] = part_of_rank(in, rank);
    }
    const optim_message from = part_of_rank(out, comm->rank), to = part_of_rank(in, comm->rank);
    if (from.memory && to.memory)
        memcpy(to.memory, from.memory, from.bytes);
    return send_and_receive(comm);
}

optim_status scatter(struct communicator *comm, struct partition parts) {
    const optim_message none = {0};
    for (int32_t rank = 0; rank < comm->size; rank++) {
        comm->sends[rank] = comm->rank == 0 ? part_of_rank(parts, rank) : none;
        comm->receives[rank] = rank == 0 ? part_of_rank(parts, comm->rank) : none;
    }
    return send_and_receive(comm);
}
