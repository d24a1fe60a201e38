/* A GPU's messages on their way through pinned memory, for a transport that reaches only the host.
 */
#ifndef DIST_TRANSPORT_HOST_STAGING_H
#define DIST_TRANSPORT_HOST_STAGING_H

#include "backend.h"

struct host_staging {
    struct allocation pinned; /* for each lane, a message to and from every other rank */
    struct allocation lists;  /* the messages that the transport gets, and where arrivals belong */
    size_t message_bytes;
    int32_t ranks;
};

optim_status reserve_host_staging(struct heap *heap, int32_t lanes, struct host_staging *staging);
void release_host_staging(struct heap *heap, struct host_staging *staging);

/* Queues the copies out, and replaces both arrays with ones in host memory. */
optim_status stage_sends(const struct device *device, const struct host_staging *staging,
                         int32_t lane, const optim_message **sends, const optim_message **receives);

/* Queues the copies in, once the lane's exchange has ended. */
optim_status deliver_arrivals(const struct device *device, const struct host_staging *staging,
                              int32_t lane);

#endif
