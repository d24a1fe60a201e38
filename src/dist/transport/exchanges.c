#include "dist/transport/exchanges.h"

#include <string.h>

#include "base/error.h"

/* Takes up to `most` bytes off the front of a message. */
static optim_message take_front(optim_message *message, size_t most) {
    const optim_message front = {message->memory, message->bytes < most ? message->bytes : most};
    if (front.bytes > 0)
        *message =
            (optim_message){(char *)front.memory + front.bytes, message->bytes - front.bytes};
    return front;
}

static optim_status send_and_receive(struct communicator *comm) {
    comm->sends[comm->rank] = comm->receives[comm->rank] = (optim_message){0};
    for (;;) {
        size_t moved = 0;
        for (int32_t rank = 0; rank < comm->size; rank++) {
            comm->round_sends[rank] = take_front(&comm->sends[rank], comm->message_bytes);
            comm->round_receives[rank] = take_front(&comm->receives[rank], comm->message_bytes);
            moved += comm->round_sends[rank].bytes + comm->round_receives[rank].bytes;
        }
        if (moved == 0)
            return OPTIM_OK;
        TRY(start_exchange(comm, 0, comm->round_sends, comm->round_receives));
        TRY(finish_exchange(comm, 0));
    }
}

static optim_status send_in_place(struct communicator *comm, int32_t from, int32_t to,
                                  optim_message message) {
    const optim_message none = {0};
    for (int32_t rank = 0; rank < comm->size; rank++) {
        comm->sends[rank] = rank == to ? message : none;
        comm->receives[rank] = rank == from ? message : none;
    }
    return send_and_receive(comm);
}

static optim_status send_through_mailbox(struct communicator *comm, int32_t from, int32_t to,
                                         optim_message message) {
    const struct device *device = device_of_ranks(comm);
    while (message.bytes > 0) {
        const optim_message piece = take_front(&message, comm->bounce_buffer.bytes);
        if (comm->rank == from)
            TRY(device_copy(device, comm->bounce_buffer.memory, piece.memory, piece.bytes));
        TRY(send_in_place(comm, from, to,
                          (optim_message){comm->bounce_buffer.memory, piece.bytes}));
        TRY(await_exchanges(comm));
        if (comm->rank == to)
            TRY(device_copy(device, piece.memory, comm->bounce_buffer.memory, piece.bytes));
    }
    return OPTIM_OK;
}

optim_status send_message(struct communicator *comm, int32_t from, int32_t to,
                          optim_message message) {
    if (is_host(device_of_ranks(comm)) && message.bytes > comm->bounce_buffer.bytes)
        return send_in_place(comm, from, to, message);
    return abort_on_error(comm, send_through_mailbox(comm, from, to, message));
}

static optim_message part_of_rank(struct partition parts, int32_t rank) {
    const size_t first = (size_t)(parts.starts ? parts.starts[rank] : rank);
    const size_t count = parts.starts ? (size_t)parts.starts[rank + 1] - first : 1;
    if (count * parts.unit_bytes == 0)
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
    const struct device *device = device_of_ranks(comm);
    for (int32_t rank = 0; rank < comm->size; rank++) {
        comm->sends[rank] = part_of_rank(out, rank);
        comm->receives[rank] = part_of_rank(in, rank);
    }
    const optim_message from = part_of_rank(out, comm->rank), to = part_of_rank(in, comm->rank);
    if (from.memory && to.memory && is_host(device))
        memcpy(to.memory, from.memory, from.bytes);
    else if (from.memory && to.memory)
        TRY(abort_on_error(
            comm, device->backend->sharding->transfer(device, to.memory, from.memory, from.bytes)));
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
