/* Cutting the dense work of a call into buckets, each with one message for every rank.
 *
 * A large tensor fills buckets of its own, which travel straight from its gradient and into its
 * weights. Small tensors come last, packed together. */
#ifndef DIST_BUCKETS_H
#define DIST_BUCKETS_H

#include "core/shards.h"

enum { BUCKET_TENSORS = 128 };

/* Elements [from, from + length) of every rank's shard of these tensors, as far as it reaches. */
struct bucket {
    int64_t from, length;
    int32_t count;
    int32_t slots[BUCKET_TENSORS];
};

/* Starts with the rest zeroed. */
struct cutter {
    const struct plan *plan;
    size_t message_bytes;
    int32_t item;
    int64_t from;
    bool packing;
};

/* Returns false when no work is left. */
bool cut_bucket(struct cutter *cutter, struct bucket *bucket);

/* Bounds on the messages of the plan's work. */
struct message_sizes {
    size_t any, packed;
};
struct message_sizes message_sizes_for(const struct plan *plan, size_t message_bytes);

/* What a bucket holds of a rank's shard of its tensor number `index`. */
struct shard segment_of(const struct plan *plan, const struct bucket *bucket, int32_t index,
                        int32_t rank);

/* The room that elements take in a packed message, which keeps the next ones aligned. */
static inline size_t packed_bytes(int64_t count, int element_bytes) {
    return round_up((size_t)(count * element_bytes), sizeof(double));
}

enum packing { SIZE_ONLY, PACK, UNPACK };

/* A rank's part of a bucket's GRAD or WEIGHTS: in place for one tensor, else in `staging`. */
optim_message message_of(const struct plan *plan, const struct bucket *bucket, int32_t rank,
                         int buffer, char *staging, enum packing packing);

/* Where a segment's GRAD or WEIGHTS are. */
char *segment_memory(const struct plan *plan, int32_t slot, int buffer, struct shard segment);

#endif
