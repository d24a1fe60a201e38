#include "dist/transport/host_staging.h"

#include "base/error.h"

/* Each has an entry for every rank. */
enum list { SENDS, RECEIVES, DESTINATIONS, LISTS };

static optim_message *list_of(const struct host_staging *staging, int32_t lane, enum list list) {
    return (optim_message *)staging->lists.memory +
           ((size_t)lane * LISTS + list) * (size_t)staging->ranks;
}

static size_t lane_bytes(const struct host_staging *staging) {
    return 2 * (size_t)(staging->ranks - 1) * staging->message_bytes;
}

optim_status reserve_host_staging(struct heap *heap, int32_t lanes, struct host_staging *staging) {
    const size_t messages = (size_t)lanes * LISTS * (size_t)staging->ranks;
    TRY(heap_allocate(heap, ON_HOST, messages * sizeof(optim_message), &staging->lists));
    return heap_allocate(heap, PINNED, (size_t)lanes * lane_bytes(staging), &staging->pinned);
}

void release_host_staging(struct heap *heap, struct host_staging *staging) {
    heap_release(heap, PINNED, &staging->pinned);
    heap_release(heap, ON_HOST, &staging->lists);
}

static optim_message take_room(char **room, size_t bytes) {
    *room += bytes;
    return (optim_message){*room - bytes, bytes};
}

static optim_status queue_copy(const struct device *device, void *to, optim_message from) {
    if (from.bytes == 0)
        return OPTIM_OK;
    return device->backend->sharding->transfer(device, to, from.memory, from.bytes);
}

optim_status stage_sends(const struct device *device, const struct host_staging *staging,
                         int32_t lane, const optim_message **sends,
                         const optim_message **receives) {
    optim_message *out = list_of(staging, lane, SENDS), *in = list_of(staging, lane, RECEIVES);
    optim_message latest = {0}, its_copy = {0};
    char *room = (char *)staging->pinned.memory + (size_t)lane * lane_bytes(staging);
    for (int32_t rank = 0; rank < staging->ranks; rank++) {
        const optim_message send = (*sends)[rank];
        /* A gather sends one message to all. */
        if (send.bytes > 0 && (send.memory != latest.memory || send.bytes != latest.bytes)) {
            latest = send;
            its_copy = take_room(&room, send.bytes);
            TRY(queue_copy(device, its_copy.memory, send));
        }
        out[rank] = send.bytes > 0 ? its_copy : send;
        in[rank] = take_room(&room, (*receives)[rank].bytes);
        list_of(staging, lane, DESTINATIONS)[rank] = (*receives)[rank];
    }
    *sends = out;
    *receives = in;
    return OPTIM_OK;
}

optim_status deliver_arrivals(const struct device *device, const struct host_staging *staging,
                              int32_t lane) {
    for (int32_t rank = 0; rank < staging->ranks; rank++)
        TRY(queue_copy(device, list_of(staging, lane, DESTINATIONS)[rank].memory,
                       list_of(staging, lane, RECEIVES)[rank]));
    return OPTIM_OK;
}
