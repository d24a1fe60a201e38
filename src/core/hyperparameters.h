/* The checks of a group's config, and of a managed loss scale's settings. */
#ifndef CORE_HYPERPARAMETERS_H
#define CORE_HYPERPARAMETERS_H

#include "optim.h"

optim_status check_config(const optim_config *config);

/* The same, with the group named in the message. */
optim_status check_group_config(const optim_config *config, int32_t group);

optim_status check_scaling(const optim_loss_scaling *scaling);

#endif
