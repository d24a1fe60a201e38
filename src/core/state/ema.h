/* Using the average of the weights. */
#ifndef CORE_STATE_EMA_H
#define CORE_STATE_EMA_H

#include "core/optimizer.h"

/* The tensor with its trained weights, wherever those are now. */
struct device_tensor trained_tensor(const optim_optimizer *opt, int32_t slot);

optim_status restart_ema(optim_optimizer *opt, int32_t slot);

/* A collective call. */
optim_status use_ema(optim_optimizer *opt, bool use);

#endif
