/* The caller's collectives, with failures as statuses, and with messages in the device's memory
 * whatever the transport can reach. */
#ifndef DIST_TRANSPORT_COMMUNICATOR_H
#define DIST_TRANSPORT_COMMUNICATOR_H

#include "dist/transport/host_staging.h"
#include "dist/transport/watch.h"

struct communicator {
    optim_collectives collectives;
    void *handle;
    int32_t rank, size;
    bool is_open;
    struct heap *heap;    /* of all messages' memory that is the optimizer's */
    size_t message_bytes; /* the most in one message */
    int32_t in_flight;
    /* Each has an entry for every rank. Fill in the first two, and then start an exchange. */
    optim_message *sends, *receives;
    optim_message *round_sends, *round_receives;

    struct allocation
        bounce_buffer; /* on the device: for a message that cannot be sent from its place */
    struct host_staging staging;
    struct watch *watch;
    struct allocation signals, ticks; /* the watch's, and the GPU's own count */
};

static inline const struct device *device_of_ranks(const struct communicator *comm) {
    return comm->heap->device;
}

/* Whether exchanges are queued on streams, so that the host does not wait for them. */
static inline bool is_queued(const struct communicator *comm) {
    return comm->collectives.reach == OPTIM_REACH_STREAM;
}

/* After the first two it can take a maximum. To exchange, it must be equipped and then get a watch
 * again. A watch must last until the next one, or until the communicator is closed. */
optim_status open_communicator(struct communicator *comm, const optim_collectives *collectives);
void start_watching(struct communicator *comm, struct watch *watch, double timeout_seconds);
optim_status allocate_communicator(struct communicator *comm, struct heap *heap, int32_t lanes);

/* Only for ranks that have agreed to close. */
void close_communicator(struct communicator *comm);
void release_communicator(struct communicator *comm);

/* Passes `status` on. If it is a failure that the other ranks cannot learn of, this one leaves
 * them.
 */
optim_status abort_on_error(struct communicator *comm, optim_status status);

/* A failure closes the communicator, and all of these fail from then on. */

optim_status check_exchanges(struct communicator *comm);

/* Waits for those that have been queued and finished. */
optim_status await_exchanges(struct communicator *comm);

optim_status all_reduce_maximum(struct communicator *comm, int64_t *values, size_t count);

/* No message may be longer than message_bytes, and none may be for this rank. */
optim_status start_exchange(struct communicator *comm, int32_t lane, const optim_message *sends,
                            const optim_message *receives);
optim_status start_reduce_scatter(struct communicator *comm, int32_t lane, void *parts,
                                  size_t part_bytes, int dtype);
optim_status start_all_gather(struct communicator *comm, int32_t lane, void *parts,
                              size_t part_bytes);

/* The device's later work then sees what has arrived. */
optim_status finish_exchange(struct communicator *comm, int32_t lane);

#endif
