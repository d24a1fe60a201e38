/* The caller's collectives, with failures as statuses, and the exchanges that are made of them. */
#ifndef DIST_COMMUNICATOR_H
#define DIST_COMMUNICATOR_H

#include "backend.h"

struct communicator {
    optim_collectives collectives;
    void *handle;
    int32_t rank, size;
    bool is_open;
    struct heap *heap;        /* of all messages' memory that is the optimizer's */
    int64_t short_message[4]; /* a copy of one that may be on the stack */
    size_t message_bytes;     /* the most in one message */
    /* Each has an entry for every rank. Fill in the first two, and then start an exchange.
     */
    optim_message *sends, *receives;
    optim_message *round_sends, *round_receives;
};

optim_status open_communicator(struct communicator *comm, const optim_collectives *collectives);
void close_communicator(struct communicator *comm);

/* A failure closes the communicator, and all of these fail from then on. */

optim_status all_reduce_maximum(struct communicator *comm, int64_t *values, size_t count);

/* No message may be longer than message_bytes. This rank's own entries are ignored. */
optim_status start_exchange(struct communicator *comm, int32_t channel);
optim_status finish_exchange(struct communicator *comm, int32_t channel);

/* The rest take messages of any length, and wait. No channel may be in use. */

optim_status send_and_receive(struct communicator *comm);
optim_status send_message(struct communicator *comm, int32_t from, int32_t to,
                          optim_message message);

/* Memory in units, of which rank r has [starts[r], starts[r + 1]). Without `starts` it has one. */
struct partition {
    void *memory;
    const int64_t *starts;
    size_t unit_bytes;
};

/* Fills in the other ranks' parts, and gives them this rank's. */
optim_status all_gather(struct communicator *comm, struct partition parts);

/* Gives each rank, this one too, its part of `out`, and takes its part of `in` from it. */
optim_status all_to_all(struct communicator *comm, struct partition out, struct partition in);

/* Fills in this rank's part from rank 0's memory. */
optim_status scatter(struct communicator *comm, struct partition parts);

#endif
