/* What a sharded optimizer has beside its plan. */
#ifndef DIST_SHARDER_H
#define DIST_SHARDER_H

#include "base/bump.h"
#include "core/shards.h"
#include "dist/buckets.h"
#include "dist/communicator.h"
#include "dist/short_list.h"

struct sharder {
    struct plan *plan;
    struct communicator comm;
    int32_t channel_count;
    int64_t first_unsynced; /* ids below this have had rank 0's weights */
    int32_t skip;           /* whether any rank asks to skip this step */
    struct short_list list;

    /* Each has an entry for every rank and one more, for any function to use while it runs. */
    int64_t *starts, *other_starts;
    const char **addends;
    optim_measurement *measurements;

    struct allocation storage;    /* of this struct and its arrays */
    struct allocation grad_shard; /* the averages, when a step must measure before it updates */
    struct allocation bucket_scratch, table_scratch, row_scratch;
};

static inline size_t averaged_bytes(const struct device_tensor *tensor, int64_t count) {
    return (size_t)(count * dtype_bytes(working_dtype(tensor->layout)));
}

/* Sums grads in order, and divides. */
static inline void average(const struct plan *plan, struct averages averages) {
    plan_device(plan)->backend->average(plan_device(plan), &averages);
}

#endif
