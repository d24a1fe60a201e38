/* Exchanges of any length, each started and finished. No lane may be in use. */
#ifndef DIST_TRANSPORT_EXCHANGES_H
#define DIST_TRANSPORT_EXCHANGES_H

#include "dist/transport/communicator.h"

/* Both ranks call it, and wait. Its memory may be the host's or the device's. */
optim_status send_message(struct communicator *comm, int32_t from, int32_t to,
                          optim_message message);

/* The device's memory in units, of which rank r has [starts[r], starts[r + 1]). Without `starts` it
 * has one. */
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
