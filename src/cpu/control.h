/* The shared decisions, made in the default floating-point mode whatever the caller's. */
#ifndef CPU_CONTROL_H
#define CPU_CONTROL_H

#include "backend.h"

/* Both fail if the caller's loss scale and multiplier make no factor. */
optim_status cpu_unscaling_factor(const struct step_settings *settings, double *factor);
optim_status cpu_decide(struct backend_view *view, const struct step_settings *settings,
                        const optim_measurement *measurement);

optim_status cpu_finish(struct backend_view *view, const struct scaling_policy *policy);

/* count_step, in any floating-point mode. */
void cpu_count_step(const struct backend_view *view, const struct device_tensor *tensor);

#endif
