/* The ranks that share an optimizer, and the table through which the core reaches src/dist. */
#ifndef CORE_PROCESS_GROUP_H
#define CORE_PROCESS_GROUP_H

#include "optim.h"

struct sharder;

/* The calls that all ranks make together. */
enum call_kind { CREATING, PREPARING, STEPPING, MEASURING, APPLYING, SAVING, LOADING, USING_EMA };

/* What the ranks compare of one. */
struct call {
    enum call_kind kind;
    const int64_t *ids;
    int64_t id_count;
    const optim_measurement *given; /* to optim_apply */
    uint64_t arguments;             /* any others on which they must agree */
};

enum weights {
    NEW_WEIGHTS, /* rank 0's, of the tensors that have not been shared yet */
    OWN_SHARDS   /* of all tensors, from the rank that keeps each */
};

/* `own` is how the call has gone on this rank so far. If it is a failure on any, all get that. */
struct process_group_ops {
    /* Opens a collective call, and fails unless the ranks agree on it and on the optimizer. */
    optim_status (*check_consistency)(struct sharder *sharder, const struct call *call,
                                      optim_status own);
    optim_status (*all_reduce_status)(struct sharder *sharder, optim_status own);

    /* These check consistency first. The work has been listed. With `measured`, an update measures
     * into that and goes by it. */
    optim_status (*prepare)(struct sharder *sharder, optim_status own);
    optim_status (*measure)(struct sharder *sharder, const struct call *call, bool add,
                            optim_measurement *measurement, optim_status own);
    optim_status (*update)(struct sharder *sharder, const struct call *call,
                           optim_measurement *measured, optim_status own);

    optim_status (*sync_weights)(struct sharder *sharder, enum weights weights);
    /* Moves bytes between two ranks. Both call it, and no other. */
    optim_status (*send)(struct sharder *sharder, int32_t from, int32_t to, optim_message message);
    /* After a wait for the device: fails if exchanges were stopped to end it. */
    optim_status (*check_exchanges)(struct sharder *sharder);
    size_t (*grad_shard_bytes)(const struct sharder *sharder);
    /* Frees all that sharding took, whatever it returns. */
    optim_status (*destroy)(struct sharder *sharder);
};

/* Without sharding there are no ops, and one rank. */
struct process_group {
    const struct process_group_ops *ops;
    struct sharder *sharder;
    int32_t rank, size;
    int32_t first_longer; /* the rank that is next to get a longer shard */
};

static inline bool is_sharded(const struct process_group *ranks) {
    return ranks->ops != NULL;
}

/* The ops of these names, for code that also runs without sharding. */

static inline optim_status check_consistency(const struct process_group *ranks,
                                             const struct call *call, optim_status own) {
    const optim_status all =
        is_sharded(ranks) ? ranks->ops->check_consistency(ranks->sharder, call, own) : own;
    return all != OPTIM_OK ? all : own;
}

static inline optim_status all_reduce_status(const struct process_group *ranks, optim_status own) {
    const optim_status all =
        is_sharded(ranks) ? ranks->ops->all_reduce_status(ranks->sharder, own) : own;
    return all != OPTIM_OK ? all : own;
}

static inline optim_status sync_weights(const struct process_group *ranks, enum weights weights) {
    return is_sharded(ranks) ? ranks->ops->sync_weights(ranks->sharder, weights) : OPTIM_OK;
}

#endif
