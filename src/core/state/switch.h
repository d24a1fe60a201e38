/* Switching a kind of state on or off in the middle of a run, as amsgrad does moment2_max. */
#ifndef CORE_STATE_SWITCH_H
#define CORE_STATE_SWITCH_H

#include "core/optimizer.h"

/* The option by which `config` would change the groups' state or its formats, or NULL. */
const char *switching_option(const optim_optimizer *opt, struct range groups,
                             const optim_config *config);

/* For all tensors of the groups, or for none. The groups still have their old configs. */
optim_status switch_state(optim_optimizer *opt, struct range groups, const optim_config *config);

/* The same for one tensor, before it moves to the group that has `config`. */
optim_status switch_state_of(optim_optimizer *opt, int32_t slot, const optim_config *config);

#endif
