/* The life of a sharded optimizer, and its entries in the process group's table. */
#ifndef DIST_CREATE_H
#define DIST_CREATE_H

#include "core/optimizer.h"

/* The arguments of optim_create_sharded, of which only the collectives are sure to be sound. */
struct sharding_request {
    const optim_collectives *collectives;
    optim_shard_options options;
    optim_context *context;
    const optim_config *config;
};

/* `own` is how the call has gone on this rank so far, which all ranks must learn. */
optim_status create_sharded(const struct sharding_request *request, optim_status own,
                            optim_optimizer **opt);

#endif
