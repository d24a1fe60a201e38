/* The ranks that share a plan, and the table through which the core reaches src/dist. */
#ifndef CORE_PROCESS_GROUP_H
#define CORE_PROCESS_GROUP_H

#include "base/heap.h"

struct plan;

/* The calls that all ranks make together. */
enum call_kind { CREATING, PREPARING, STEPPING, MEASURING, APPLYING, SAVING, LOADING };

struct call {
    enum call_kind kind;
    const int64_t *ids;
    int64_t id_count;
    const optim_measurement *given;
    optim_measurement *measured; /* NULL if the call measures nothing */
    bool add;
    uint64_t arguments; /* any others on which ranks must agree */
};

static inline bool updates(const struct call *call) {
    return call->kind == STEPPING || call->kind == APPLYING;
}

static inline const optim_measurement *measurement_for(const struct call *call) {
    return call->measured ? call->measured : call->given;
}

enum weights {
    NEW_WEIGHTS, /* rank 0's, of the tensors that have not been shared yet */
    OWN_SHARDS   /* of all tensors, from the rank that keeps each */
};

/* `own` is how the call has gone on this rank so far. If it is a failure on any, all get that. */
struct process_group_ops {
    /* Opens a joint call, and fails unless the ranks agree on it and on the plan. */
    optim_status (*check_consistency)(struct plan *plan, const struct call *call, optim_status own);
    optim_status (*all_reduce_status)(struct plan *plan, optim_status own);
    /* Meets, and then prepares, measures or updates. The work has been listed. */
    optim_status (*run)(struct plan *plan, const struct call *call, optim_status own);
    optim_status (*sync_weights)(struct plan *plan, enum weights weights);
    /* Moves bytes between two ranks. Both call it, and no other. */
    optim_status (*pass)(struct plan *plan, int32_t from, int32_t to, optim_message message);
    /* Frees all that sharding took, whatever it returns. */
    optim_status (*leave)(struct plan *plan);
};

/* Without sharding there are no calls, and one rank. */
struct process_group {
    const struct process_group_ops *ops;
    struct sharder *sharder;
    struct allocation grad_shard;
    int32_t rank, size;
    int32_t first_longer; /* the rank that is next to get a longer shard */
};

#endif
