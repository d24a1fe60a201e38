/* Making and destroying an optimizer, and counting its memory. */
#ifndef CORE_LIFECYCLE_H
#define CORE_LIFECYCLE_H

#include "core/optimizer.h"

/* An empty one, with room for this many groups and tensors. A NULL context makes a default one. */
optim_status optimizer_create(optim_context *context, int64_t groups, int64_t tensors,
                              optim_optimizer **opt);

/* The same rules as for optim_destroy. Discarding is for one that was never handed out. */
optim_status optimizer_destroy(optim_optimizer *opt);
optim_status optimizer_discard(optim_optimizer *opt);

/* Makes one that has no tensors yet a member of the process group. */
void optimizer_join(optim_optimizer *opt, struct process_group ranks);

optim_status optimizer_release_graphs(optim_optimizer *opt);
optim_context *optimizer_context(const optim_optimizer *opt);
optim_memory optimizer_memory(const optim_optimizer *opt);

#endif
