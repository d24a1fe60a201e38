/* How ranks on GPUs open a collective call.
 *
 * A comparison in full reads every step count from the device, and so is kept for when something
 * has changed. Otherwise each rank only sends a summary, of the same size in every call. */
#ifndef DIST_CONSISTENCY_GPU_CONSISTENCY_H
#define DIST_CONSISTENCY_GPU_CONSISTENCY_H

#include "dist/consistency/consistency.h"
#include "dist/sharder.h"

/* Like compare_ranks. It leaves the reasons to skip in the sharder's verdict. */
optim_status compare_gpus(struct sharder *sharder, struct rank_status *own);

#endif
