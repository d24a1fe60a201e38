/* Reading and writing a tensor's state. */
#ifndef CORE_STATE_ACCESS_H
#define CORE_STATE_ACCESS_H

#include "core/optimizer.h"
#include "core/state/transfer.h"

/* `transfer` has the direction, the range within the whole tensor, and the values. */
optim_status access_state(optim_optimizer *opt, int32_t slot, optim_state state,
                          struct transfer transfer);

optim_status refresh_master(const optim_optimizer *opt, int32_t slot);
optim_status get_step_count(const optim_optimizer *opt, int32_t slot, int64_t *steps);
optim_status set_step_count(const optim_optimizer *opt, int32_t slot, int64_t steps);

/* -- ema.c uses the average of the weights. */

/* The tensor with its trained weights, wherever those are now. */
struct device_tensor trained_tensor(const optim_optimizer *opt, int32_t slot);

optim_status restart_ema(optim_optimizer *opt, int32_t slot);

/* A collective call. */
optim_status use_ema(optim_optimizer *opt, bool use);

#endif
