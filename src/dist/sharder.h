/* What sharding adds to an optimizer. */
#ifndef DIST_SHARDER_H
#define DIST_SHARDER_H

#include "core/tensors/shards.h"
#include "dist/dense/buckets.h"
#include "dist/dense/copies.h"
#include "dist/grad_shard.h"
#include "dist/transport/exchanges.h"

/* The signatures of the calls that the ranks have compared in full. All ranks add the same ones at
 * the same times, so all know whether the others will wait. With too many, it starts afresh. */
enum { MOST_AGREED_SIGNATURES = 4096, AGREED_PLACES = 2 * MOST_AGREED_SIGNATURES };

struct agreed_signatures {
    uint64_t *places; /* zeroed at first */
    int32_t count;
};

struct sharder {
    optim_optimizer *opt;
    struct communicator comm;
    struct watch watch;
    struct bucket_limits limits;
    int32_t lane_count;
    bool compares_every_call;
    bool shares_machines; /* see find_shared_machines */
    const struct row_ops *rows;
    int64_t first_unsynced; /* ids below this have had rank 0's weights */
    struct agreed_signatures agreed;
    struct grad_shards grad_shards;
    bool measures_apart; /* optim_measure has been called */

    /* Of the call in progress. */
    bool reuses;    /* the gradient shards, from an optim_measure */
    bool must_wait; /* for the other ranks' row counts */
    struct bucket_work list;
    struct copies copies;

    /* Each has an entry for every rank and one more, for any function to use while it runs. */
    int64_t *starts, *other_starts;
    const char **addends;

    /* On the device, and the last two with that many entries. */
    struct verdict *verdict;
    struct summary *summaries;
    optim_measurement *measurements;

    struct allocation storage, device_storage; /* of this struct and the arrays above */
    struct allocation bucket_scratch, row_scratch;
    struct allocation table_scratch; /* on the host */
};

/* NULL on the CPU. */
static inline const struct sharding_ops *gpu_of(const struct sharder *sharder) {
    return device_of(sharder->opt)->backend->sharding;
}

/* -- step.c has the process group's `prepare`, `measure` and `update`. */

optim_status prepare_sharded(struct sharder *sharder, optim_status own);
optim_status measure_sharded(struct sharder *sharder, const struct call *call, bool add,
                             optim_measurement *measurement, optim_status own);
optim_status update_sharded(struct sharder *sharder, const struct call *call,
                            optim_measurement *measured, optim_status own);

/* -- dense/weights.c makes whole tensors of weights the same on all ranks. */

/* From the rank that keeps each shard. */
optim_status gather_tensor(struct sharder *sharder, int32_t slot);

/* The process group's sync_weights. */
optim_status sync_tensors(struct sharder *sharder, enum weights weights);

#endif
