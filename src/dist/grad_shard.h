/* This rank's shard of the averaged gradients, kept from measuring them until their update. */
#ifndef DIST_GRAD_SHARD_H
#define DIST_GRAD_SHARD_H

#include "core/optimizer.h"

static inline size_t averaged_bytes(const struct device_tensor *tensor, int64_t count) {
    return (size_t)(count * dtype_bytes(working_dtype(tensor->layout)));
}

/* Room on the device for averages and messages, whose contents are lost if it grows. The first is
 * for what is large and seldom grows, and the second for what follows the number of rows. */
optim_status reserve_exactly(optim_optimizer *opt, size_t bytes, struct allocation *allocation);
optim_status reserve_amply(optim_optimizer *opt, size_t bytes, struct allocation *allocation);

/* Of one tensor. */
struct grad_shard {
    enum { HOLDS_NOTHING, HOLDS_DENSE, HOLDS_ROWS } holds; /* from an optim_measure */
    uint64_t fingerprint;                                  /* on the CPU: of the gradient then */
    struct allocation dense, rows;
    int64_t room;                    /* the entries that `rows` is laid out for */
    int64_t row_count, most_updated; /* on the CPU: those averaged here, and on all ranks */
};

/* Zeroed, it is empty. */
struct grad_shards {
    struct allocation by_slot;
    int32_t slot_count;
    int64_t next_id; /* the optimizer's, when its slots were these */
    size_t dense_bytes;
};

static inline struct grad_shard *grad_shard_of(const struct grad_shards *table, int32_t slot) {
    return (struct grad_shard *)table->by_slot.memory + slot;
}

/* Starts afresh if slots may have moved. */
optim_status follow_slots(optim_optimizer *opt, struct grad_shards *table);
void release_dense_averages(optim_optimizer *opt, struct grad_shards *table);
void release_grad_shards(optim_optimizer *opt, struct grad_shards *table);

/* The rest concern the optimizer's work. */

optim_status reserve_dense_averages(optim_optimizer *opt, struct grad_shards *table);
void note_averages(const optim_optimizer *opt, const struct grad_shards *table);
void forget_averages(const optim_optimizer *opt, const struct grad_shards *table);

/* Whether all are there, and as far as this rank can tell, are still those of the gradients. */
bool holds_averages(const optim_optimizer *opt, const struct grad_shards *table);

#endif
