/* The optimizer is a plan that lasts, knows its tensors by name, and may own their state. */
#ifndef CORE_OPTIMIZER_H
#define CORE_OPTIMIZER_H

#include "core/names.h"

struct optim_optimizer {
    optim_context *context;
    struct plan plan;
    struct name_index names;
};

/* Fails for a NULL optimizer too. */
optim_status check_id(const optim_optimizer *optimizer, int64_t id);

/* optim_add, for a tensor that must bring its state if `needs_state`. */
optim_status add_tensor(optim_optimizer *optimizer, const optim_tensor *given, bool needs_state);

/* Frees what the optimizer holds for one tensor. */
void release_tensor(struct plan *plan, int32_t id);

#endif
