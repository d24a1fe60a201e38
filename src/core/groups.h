/* An optimizer's groups and their hyperparameters. */
#ifndef CORE_GROUPS_H
#define CORE_GROUPS_H

#include "core/optimizer.h"

/* Checks a config's pointers, and has steps check what they point at from now on. */
optim_status admit_device_values(optim_optimizer *opt, const optim_config *config);

/* These store a config that has been checked: the first of a group, or a later one. */
void put_config(optim_optimizer *opt, int32_t group, const optim_config *config);
void replace_config(optim_optimizer *opt, int32_t group, const optim_config *config);

/* Fails if the config would turn the group's clipping on or off under a graph. */
optim_status allow_clipping_of(const optim_optimizer *opt, int32_t group,
                               const optim_config *config);

/* It takes the next number. */
optim_status add_group(optim_optimizer *opt, const optim_config *config);

/* `group` may be OPTIM_ALL_GROUPS. */
optim_status select_groups(const optim_optimizer *opt, int32_t group, struct range *range);

optim_status set_lr(optim_optimizer *opt, struct range range, double lr);
optim_status set_config(optim_optimizer *opt, struct range range, const optim_config *config);

optim_status set_lr_multiplier(optim_optimizer *opt, double multiplier);
double lr_multiplier_of(const optim_optimizer *opt);

optim_status move_to_group(optim_optimizer *opt, int32_t slot, int32_t group);

/* Gives all groups the configs of a checkpoint, and hands the backend all settings. */
optim_status restore_groups(optim_optimizer *opt, const optim_config *configs);

#endif
