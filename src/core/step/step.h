/* A plan's step and its phases. */
#ifndef CORE_STEP_STEP_H
#define CORE_STEP_STEP_H

#include "core/plan.h"

optim_status plan_step(struct plan *plan);

/* Prepares, measures or applies. */
optim_status plan_run(struct plan *plan, struct call call);
optim_status plan_finish(struct plan *plan);

optim_status plan_get_report(const struct plan *plan, optim_report *report);

/* Fails if the settings need a measurement. */
optim_status refuse_without_measurement(const struct plan *plan);

#endif
