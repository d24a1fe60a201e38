/* An optimizer's step and its phases. */
#ifndef CORE_STEP_STEP_H
#define CORE_STEP_STEP_H

#include "core/optimizer.h"

optim_status take_step(optim_optimizer *opt);

/* Prepares, measures or applies. */
optim_status run_call(optim_optimizer *opt, struct call call);
optim_status finish_step(optim_optimizer *opt);

optim_status get_report(const optim_optimizer *opt, optim_report *report);

/* Fails if the settings need a measurement. */
optim_status refuse_without_measurement(const optim_optimizer *opt);

#endif
