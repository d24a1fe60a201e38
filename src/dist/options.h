/* What the options of a sharded optimizer come to, for its device, transport and machines. */
#ifndef DIST_OPTIONS_H
#define DIST_OPTIONS_H

#include "dist/sharder.h"

/* A collective call, before the communicator is equipped. It finds whether the ranks are on several
 * machines, and none is alone on its own. A transport's reduce-scatter then adds up each machine's
 * gradients before they cross the network, which sends far fewer bytes than each rank would. */
optim_status find_shared_machines(struct communicator *comm, bool *are_shared);

/* The sharder's communicator is open, and its placement is known. */
optim_status take_options(struct sharder *sharder, const optim_shard_options *options, bool on_gpu);

double timeout_of(const optim_shard_options *options);

/* Of those on which ranks must agree. */
uint64_t digest_options(const struct sharder *sharder);

#endif
