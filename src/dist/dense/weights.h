/* Making whole tensors of weights the same on all ranks. */
#ifndef DIST_DENSE_WEIGHTS_H
#define DIST_DENSE_WEIGHTS_H

#include "dist/sharder.h"

/* From the rank that keeps each shard. */
optim_status gather_tensor(struct sharder *sharder, int32_t slot);

/* The process group's sync_weights. */
optim_status sync_tensors(struct sharder *sharder, enum weights weights);

#endif
