/* What the options of a sharded optimizer come to, for its device and its transport. */
#ifndef DIST_OPTIONS_H
#define DIST_OPTIONS_H

#include "dist/sharder.h"

/* The sharder's communicator is open, and its placement is known. */
optim_status take_options(struct sharder *sharder, const optim_shard_options *options, bool on_gpu);

double timeout_of(const optim_shard_options *options);

/* Of those on which ranks must agree. */
uint64_t digest_options(const struct sharder *sharder);

#endif
