/* Reading and writing a tensor's state. */
#ifndef CORE_STATE_ACCESS_H
#define CORE_STATE_ACCESS_H

#include "core/optimizer.h"
#include "core/state/transfer.h"

/* `transfer` has the direction, the range within the whole tensor, and the values. */
optim_status access_state(const optim_optimizer *opt, int32_t slot, optim_state state,
                          struct transfer transfer);

optim_status refresh_master(const optim_optimizer *opt, int32_t slot);
optim_status get_step_count(const optim_optimizer *opt, int32_t slot, int64_t *steps);
optim_status set_step_count(const optim_optimizer *opt, int32_t slot, int64_t steps);

#endif
