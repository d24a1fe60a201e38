/* How other ranks reach a checkpoint that only rank 0 has open.
 *
 * Bytes move only when they are asked for, a chunk at a time, so they never pile up on a rank. */
#ifndef CHECKPOINT_RANK0_IO_H
#define CHECKPOINT_RANK0_IO_H

#include "checkpoint/match.h"

/* Bytes of one rank's shard of a part. */
struct wanted {
    int64_t id; /* since ranks may differ in their slots */
    int64_t buffer;
    int64_t offset;
    size_t bytes;
};

/* While saving, rank 0 fetches from any rank and then dismisses them all. The others serve. */
optim_status fetch_part(optim_optimizer *opt, int32_t rank, struct wanted wanted, void *chunk);
optim_status dismiss_ranks(optim_optimizer *opt);
optim_status serve_parts(optim_optimizer *opt);

/* Runs a stage of a load on rank 0, and then on each other rank with loader->rank0_io to read from.
 * All get the first failure. */
optim_status read_rank_by_rank(struct loader *loader, optim_status (*stage)(struct loader *loader));

#endif
