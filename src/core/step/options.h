/* The options of an optimizer's fused step, and the loss scale that it may manage. */
#ifndef CORE_STEP_OPTIONS_H
#define CORE_STEP_OPTIONS_H

#include "core/optimizer.h"

optim_status set_step_options(optim_optimizer *opt, const optim_step_options *options);

/* As the caller has set them, whether or not there is a managed scale. */
const struct step_settings *step_options_of(const optim_optimizer *opt);

/* NULL turns it off. */
optim_status set_loss_scaling(optim_optimizer *opt, const optim_loss_scaling *scaling);
bool manages_loss_scale(const optim_optimizer *opt);

/* Whether a managed scale has yet to follow an optim_apply. */
bool loss_scale_is_behind(const optim_optimizer *opt);

/* These fail unless there is a managed scale. */
optim_status get_loss_scaling(const optim_optimizer *opt, optim_loss_scaling *scaling);
optim_status get_loss_scale_address(const optim_optimizer *opt, const float **address);

#endif
