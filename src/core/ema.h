/* Using the average of the weights. */
#ifndef CORE_EMA_H
#define CORE_EMA_H

#include "core/plan.h"

/* It does nothing for a tensor that has none. */
optim_status start_ema(const struct plan *plan, int32_t slot);

/* The same on the caller's request, which is checked. */
optim_status restart_ema(const struct plan *plan, int32_t slot);

/* A joint call. */
optim_status use_ema(struct plan *plan, bool use);

#endif
