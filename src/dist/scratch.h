/* Room on the device for a sharded step. What is there is lost if it grows. */
#ifndef DIST_SCRATCH_H
#define DIST_SCRATCH_H

#include "core/optimizer.h"

static inline size_t averaged_bytes(const struct device_tensor *tensor, int64_t count) {
    return (size_t)(count * dtype_bytes(working_dtype(tensor->layout)));
}

/* For what is large and seldom grows. */
optim_status reserve_exactly(optim_optimizer *opt, size_t bytes, struct allocation *allocation);

/* For what follows the number of rows. */
optim_status reserve_amply(optim_optimizer *opt, size_t bytes, struct allocation *allocation);

#endif
