/* Cutting the dense work of a call into buckets, each with one message for every rank.
 *
 * A large tensor fills buckets of its own, which travel straight from its gradient and into its
 * weights. Small tensors come last, packed together. */
#ifndef DIST_DENSE_BUCKETS_H
#define DIST_DENSE_BUCKETS_H

#include "core/tensors/shards.h"

enum { BUCKET_TENSORS = 128 };

/* Elements [from, from + length) of every rank's shard of these tensors, as far as it reaches. */
struct bucket {
    int64_t from, length;
    int32_t count;
    int32_t slots[BUCKET_TENSORS];
};

/* In bytes of one rank's message. */
struct bucket_limits {
    size_t any, packed;
    size_t small;   /* a tensor that takes no more is packed */
    bool is_native; /* the transport sums: every bucket is then packed, and has one grad dtype */
    bool widens;    /* 16-bit gradients to f32 for that */
};

/* In which a tensor's gradient travels. */
static inline int message_dtype(struct bucket_limits limits, struct layout layout) {
    return limits.widens ? working_dtype(layout) : layout.grad;
}

/* Starts with the rest zeroed. */
struct cutter {
    const optim_optimizer *opt;
    struct bucket_limits limits;
    int32_t item;
    int64_t from;
    int dtype; /* of the small tensors that are being packed; 0 during the large ones */
};

/* Returns false when no work is left. */
bool cut_bucket(struct cutter *cutter, struct bucket *bucket);

/* Bounds on the messages of the optimizer's work. */
struct message_sizes {
    size_t any, packed;
};
struct message_sizes message_sizes_for(const optim_optimizer *opt, struct bucket_limits limits);

/* What a bucket holds of a rank's shard of its tensor number `index`. */
struct shard piece_of(const optim_optimizer *opt, const struct bucket *bucket, int32_t index,
                      int32_t rank);

/* The room that a piece takes in a packed message, which keeps the next one aligned for a GPU. */
static inline size_t packed_bytes(size_t bytes) {
    return round_up(bytes, 16);
}

/* That piece's GRAD or WEIGHTS, where the caller has them. */
optim_message piece_memory(const optim_optimizer *opt, const struct bucket *bucket, int32_t index,
                           int32_t rank, int buffer);

/* The work list in which the backend gets the averaged gradients of one bucket, or of one table. */
struct bucket_work {
    struct work_list work;
    struct slice slices[BUCKET_TENSORS];
    int64_t grains_before[BUCKET_TENSORS + 1];
    struct sparse_item rows;
};

/* Takes the optimizer's settings as they are now, but with all ranks' reasons to skip and no
 * zeroing. */
void open_bucket_work(struct bucket_work *list, const optim_optimizer *opt,
                      const uint32_t *skip_reasons);
void clear_bucket_work(struct bucket_work *list);

/* Makes these rows the whole list. */
void list_rows(struct bucket_work *list, const optim_optimizer *opt, struct sparse_item rows);

/* Each begins the list first, which sorts its rows. */
optim_status measure_bucket(struct bucket_work *list, optim_optimizer *opt, optim_measurement *sum);
optim_status apply_bucket(struct bucket_work *list, optim_optimizer *opt,
                          const optim_measurement *measurement);

#endif
