/* Taking the dense gradients of a call through their buckets, several at a time. */
#ifndef DIST_DENSE_PIPELINE_H
#define DIST_DENSE_PIPELINE_H

#include "dist/sharder.h"

/* What is done to each bucket, in this order. */
struct stages {
    bool reduces;           /* averages this rank's part of all ranks' gradients */
    bool uses_grad_shards;  /* the averages are those that are kept, and not in scratch */
    optim_measurement *sum; /* optional; they are measured into it */
    bool updates;           /* and gathers the new weights */
    const optim_measurement *measurement; /* for that */
};

/* Makes room for the optimizer's work. */
optim_status reserve_buckets(struct sharder *sharder);

/* A tensor of which this rank keeps nothing is in no slice. */
optim_status run_buckets(struct sharder *sharder, struct stages stages);

#endif
