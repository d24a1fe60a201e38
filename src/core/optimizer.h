/* The life of an optimizer: a plan that lasts, knows its tensors by name, and may own their state.
 */
#ifndef CORE_OPTIMIZER_H
#define CORE_OPTIMIZER_H

#include "core/plan.h"

/* An empty one, with room for this many groups and tensors. A NULL context makes a default one. */
optim_status optimizer_create(optim_context *context, int64_t groups, int64_t tensors,
                              struct plan **plan);

/* The same rules as for optim_destroy. Discarding is for one that was never handed out. */
optim_status optimizer_destroy(struct plan *plan);
optim_status optimizer_discard(struct plan *plan);

/* Makes one that has no tensors yet a member of the process group. */
void optimizer_join(struct plan *plan, struct process_group ranks);

optim_status optimizer_release_graphs(struct plan *plan);
optim_context *optimizer_context(const struct plan *plan);
optim_memory optimizer_memory(const struct plan *plan);

#endif
