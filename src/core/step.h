/* A plan's step and its phases. */
#ifndef CORE_STEP_H
#define CORE_STEP_H

#include "core/plan.h"

optim_status plan_step(struct plan *plan);

/* `options` may be NULL. */
optim_status plan_set_step_options(struct plan *plan, const optim_step_options *options);

/* Works out the engine's settings, after a change to the options or to the managed scale. */
void plan_update_settings(struct plan *plan);

optim_status plan_get_report(struct plan *plan, optim_report *report);

/* Fails if the settings need a measurement. */
optim_status refuse_without_measurement(const struct plan *plan);

#endif
