/* The options of a plan's fused step, and the loss scale that it may manage. */
#ifndef CORE_STEP_OPTIONS_H
#define CORE_STEP_OPTIONS_H

#include "core/plan.h"

optim_status set_step_options(struct plan *plan, const optim_step_options *options);

/* As the caller has set them, whether or not there is a managed scale. */
const struct step_settings *step_options_of(const struct plan *plan);

/* NULL turns it off. */
optim_status set_loss_scaling(struct plan *plan, const optim_loss_scaling *scaling);
bool manages_loss_scale(const struct plan *plan);

/* Whether a managed scale has yet to follow an optim_apply. */
bool loss_scale_is_behind(const struct plan *plan);

/* These fail unless there is a managed scale. */
optim_status get_loss_scaling(const struct plan *plan, optim_loss_scaling *scaling);
optim_status get_loss_scale_address(const struct plan *plan, const float **address);

#endif
