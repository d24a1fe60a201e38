/* Averaging dense elements over the ranks, on either kind of device. */
#ifndef DIST_DENSE_AVERAGES_H
#define DIST_DENSE_AVERAGES_H

#include "dist/sharder.h"

/* There may be one addend more than ranks. */
optim_status average_segments(struct sharder *sharder, const struct segment *segments,
                              int32_t count, struct addends addends);

#endif
