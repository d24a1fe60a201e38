/* Using the average of the weights. */
#ifndef CORE_STATE_EMA_H
#define CORE_STATE_EMA_H

#include "core/plan.h"

/* The tensor with its trained weights, wherever those are now. */
struct device_tensor trained_tensor(const struct plan *plan, int32_t slot);

optim_status restart_ema(struct plan *plan, int32_t slot);

/* A joint call. */
optim_status use_ema(struct plan *plan, bool use);

#endif
