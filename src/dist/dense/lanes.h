/* One bucket in flight: how its gradients reach the ranks that keep them, and its weights return.
 */
#ifndef DIST_DENSE_LANES_H
#define DIST_DENSE_LANES_H

#include "dist/sharder.h"

struct lane {
    int32_t index;
    struct bucket bucket;
    char *incoming; /* a message from every other rank, unless the transport sums them */
    char *packed;   /* one for every rank */
    struct message_sizes sizes;
    size_t packed_stride; /* of the exchange under way */
    bool gathering;
};

void lay_out_lane(const struct sharder *sharder, struct bump_allocator *bump, struct lane *lane);

optim_status start_reducing(struct sharder *sharder, struct lane *lane);

/* Once that exchange has finished: lists what to average for each piece that this rank keeps, even
 * an empty one, but not where to. */
struct addends list_addends(const struct sharder *sharder, const struct lane *lane,
                            struct segment segments[BUCKET_TENSORS]);

/* On either kind of device. There may be one addend more than ranks. */
optim_status average_segments(struct sharder *sharder, const struct segment *segments,
                              int32_t count, struct addends addends);

optim_status start_gathering(struct sharder *sharder, struct lane *lane);

/* It does nothing if no weights are under way. */
optim_status finish_gathering(struct sharder *sharder, struct lane *lane);

#endif
