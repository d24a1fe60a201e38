/* Loading: check everything, allocate what is lacking, and only then write. */
#ifndef CHECKPOINT_LOAD_H
#define CHECKPOINT_LOAD_H

#include "core/optimizer.h"

/* `own` is how the call has gone on this rank so far, which all ranks must learn. */
optim_status load_checkpoint(optim_optimizer *opt, const optim_load_options *options,
                             optim_status own);

/* The device lends its allocator, and may be NULL. */
optim_status read_metadata(const struct device *device, const optim_load_options *options);

#endif
