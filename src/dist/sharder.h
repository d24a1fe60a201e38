/* What a sharded optimizer has beside its plan. */
#ifndef DIST_SHARDER_H
#define DIST_SHARDER_H

#include "core/shards.h"
#include "dist/buckets.h"
#include "dist/carver.h"
#include "dist/link.h"
#include "dist/view.h"

struct sharder {
    struct plan *plan;
    struct link link;
    int32_t lane_count;
    int32_t shared_tensors; /* ids below this have had rank 0's weights */
    int32_t skip;           /* whether any rank asks to skip this step */
    struct view view;

    /* Each has an entry for every rank and one more, for any function to use while it runs. */
    int64_t *starts, *other_starts;
    const char **addends;
    optim_measurement *measurements;

    struct block storage; /* of this struct and its arrays */
    struct block bucket_scratch, table_scratch, row_scratch;
};

static inline size_t averaged_bytes(const struct slot *slot, int64_t count) {
    return (size_t)(count * dtype_bytes(working_dtype(slot->layout)));
}

/* Sums grads in order, and divides. */
static inline void average(const struct plan *plan, struct averages averages) {
    plan->engine.device->backend->average(plan->engine.device, &averages);
}

#endif
