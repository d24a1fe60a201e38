/* How ranks learn of each other's failures and disagreements before any waits for a message.
 *
 * Every comparison starts with the same exchange, whatever the call and however it has gone, so
 * ranks that are out of step still pair up. It allocates nothing. */
#ifndef DIST_CONSISTENCY_CONSISTENCY_H
#define DIST_CONSISTENCY_CONSISTENCY_H

#include "core/optimizer.h"
#include "dist/transport/communicator.h"

/* The maximum of a word and that of its complement give its whole range over the ranks. */
struct spread {
    int64_t most, least_inverted;
};

static inline struct spread spread_of(uint64_t word) {
    return (struct spread){(int64_t)word, (int64_t)~word};
}

static inline bool differs(struct spread spread) {
    return spread.most != ~spread.least_inverted;
}

#define MAXIMUM_OF(comm, object) all_reduce_maximum(comm, (int64_t *)&(object), sizeof(object) / 8)

struct rank_status {
    optim_status status;
    /* With these, all ranks must be making the same call on the same optimizer. */
    const optim_optimizer *opt;
    const struct call *call;
    int64_t first_new_id; /* from which tensors are compared even if the call does not list them */
    bool skips;           /* on return: whether any rank does */
    bool reuses;          /* its gradient shard; on return: whether all ranks can */
    bool leaves;          /* which closes the communicator on all ranks */
};

/* Returns the same on all ranks, but for one that leaves. */
optim_status compare_ranks(struct communicator *comm, struct rank_status *own);

/* The same for ranks on GPUs. It leaves the reasons to skip in the sharder's verdict. */
optim_status compare_gpus(struct sharder *sharder, struct rank_status *own);

#endif
