#include "dist/link.h"

#include <string.h>

#include "core/check.h"

optim_status open_link(struct link *link, const optim_collectives *collectives) {
    TRY(CHECK_STRUCT(collectives, optim_collectives));
    REQUIRE(collectives->open);
    REQUIRE(collectives->maximum);
    REQUIRE(collectives->start);
    REQUIRE(collectives->wait);
    REQUIRE(collectives->close);
    *link = (struct link){.collectives = *collectives};
    const char *trouble =
        collectives->open(collectives->user, &link->handle, &link->rank, &link->size);
    if (trouble)
        return FAIL(OPTIM_ERROR_TRANSPORT, "cannot reach the other ranks: %s", trouble);
    link->is_open = true;
    if (link->rank >= 0 && link->rank < link->size)
        return OPTIM_OK;
    close_link(link);
    return FAIL(OPTIM_ERROR_INVALID, "open gave rank %d of %d", link->rank, link->size);
}

void close_link(struct link *link) {
    if (link->is_open)
        link->collectives.close(link->handle);
    link->is_open = false;
}

static optim_status check_open(const struct link *link) {
    if (link->is_open)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_TRANSPORT,
                "the ranks have parted, after a failed exchange or an optim_destroy on one");
}

static optim_status outcome_of(struct link *link, const char *trouble) {
    if (!trouble)
        return OPTIM_OK;
    set_error("an exchange between ranks failed: %s", trouble);
    close_link(link);
    return OPTIM_ERROR_TRANSPORT;
}

optim_status take_maximum(struct link *link, int64_t *values, size_t count) {
    TRY(check_open(link));
    return outcome_of(link, link->collectives.maximum(link->handle, values, (int32_t)count));
}

static optim_status start(struct link *link, int32_t lane, const optim_message *sends,
                          const optim_message *receives) {
    TRY(check_open(link));
    return outcome_of(link, link->collectives.start(link->handle, lane, sends, receives, NULL));
}

static void drop_own_messages(const struct link *link) {
    link->sends[link->rank] = link->receives[link->rank] = (optim_message){0};
}

optim_status start_exchange(struct link *link, int32_t lane) {
    drop_own_messages(link);
    return start(link, lane, link->sends, link->receives);
}

optim_status finish_exchange(struct link *link, int32_t lane) {
    TRY(check_open(link));
    return outcome_of(link, link->collectives.wait(link->handle, lane, NULL));
}

/* Takes up to `most` bytes off the front of a message. */
static optim_message take_front(optim_message *message, size_t most) {
    const optim_message front = {message->memory, message->bytes < most ? message->bytes : most};
    if (front.bytes > 0)
        *message =
            (optim_message){(char *)front.memory + front.bytes, message->bytes - front.bytes};
    return front;
}

optim_status trade(struct link *link) {
    drop_own_messages(link);
    for (;;) {
        size_t moved = 0;
        for (int32_t rank = 0; rank < link->size; rank++) {
            link->round_sends[rank] = take_front(&link->sends[rank], link->message_bytes);
            link->round_receives[rank] = take_front(&link->receives[rank], link->message_bytes);
            moved += link->round_sends[rank].bytes + link->round_receives[rank].bytes;
        }
        if (moved == 0)
            return OPTIM_OK;
        TRY(start(link, 0, link->round_sends, link->round_receives));
        TRY(finish_exchange(link, 0));
    }
}

optim_status pass_message(struct link *link, int32_t from, int32_t to, optim_message message) {
    const optim_message none = {0};
    for (int32_t rank = 0; rank < link->size; rank++) {
        link->sends[rank] = rank == to ? message : none;
        link->receives[rank] = rank == from ? message : none;
    }
    return trade(link);
}

static optim_message run_of(struct runs runs, int32_t rank) {
    const size_t first = (size_t)(runs.starts ? runs.starts[rank] : rank);
    const size_t count = runs.starts ? (size_t)runs.starts[rank + 1] - first : 1;
    if (count == 0)
        return (optim_message){0};
    return (optim_message){(char *)runs.memory + first * runs.unit_bytes, count * runs.unit_bytes};
}

optim_status gather_runs(struct link *link, struct runs runs) {
    for (int32_t rank = 0; rank < link->size; rank++) {
        link->sends[rank] = run_of(runs, link->rank);
        link->receives[rank] = run_of(runs, rank);
    }
    return trade(link);
}

optim_status deal_runs(struct link *link, struct runs out, struct runs in) {
    for (int32_t rank = 0; rank < link->size; rank++) {
        link->sends[rank] = run_of(out, rank);
        link->receives[rank] = run_of(in, rank);
    }
    const optim_message from = run_of(out, link->rank), to = run_of(in, link->rank);
    if (from.memory && to.memory)
        memcpy(to.memory, from.memory, from.bytes);
    return trade(link);
}

optim_status scatter_runs(struct link *link, struct runs runs) {
    const optim_message none = {0};
    for (int32_t rank = 0; rank < link->size; rank++) {
        link->sends[rank] = link->rank == 0 ? run_of(runs, rank) : none;
        link->receives[rank] = rank == 0 ? run_of(runs, link->rank) : none;
    }
    return trade(link);
}
