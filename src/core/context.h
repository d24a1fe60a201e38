#ifndef CORE_CONTEXT_H
#define CORE_CONTEXT_H

#include <stdatomic.h>

#include "core/plan.h"

struct optim_context {
    struct device device;
    atomic_long holders;   /* the caller's handle, and each optimizer */
    struct plan list_plan; /* the list of the latest kernel call */
};

/* Drops one hold, and frees the context with the last. */
optim_status context_let_go(optim_context *context);

#endif
