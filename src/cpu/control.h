/* The shared decisions, which are made in the default floating-point mode. */
#ifndef CPU_CONTROL_H
#define CPU_CONTROL_H

#include "backend.h"

/* These three expect fp_mode_set(false). The first two fail if the caller's loss scale and
 * multiplier make no factor. */
optim_status cpu_unscaling_factor(const struct step_settings *settings, double *factor);
optim_status cpu_decide(struct backend_view *view, const struct step_settings *settings,
                        const optim_measurement *measurement);

/* Tensors with limits of their own. Comes after the step's decision, and before its updates. */
void cpu_clip_tensors(struct backend_view *view, const struct work_list *work);

/* Whether the step is skipped, or this tensor alone. */
static inline bool is_skipped(const struct backend_view *view, int32_t slot) {
    return control_of(view)->decision.skip_reasons ||
           (is_clipped_alone(view, slot) &&
            measurement_of(&view->tensors[slot], scratch_of(view, slot))->overflows != 0);
}

static inline const double *grad_factor_of(const struct backend_view *view, int32_t slot) {
    return is_clipped_alone(view, slot) ? &scratch_of(view, slot)->grad_factor
                                        : &control_of(view)->decision.grad_factor;
}

optim_status cpu_finish(struct backend_view *view, const struct scaling_policy *policy);

/* count_step, in any floating-point mode. */
void cpu_count_step(const struct backend_view *view, const struct device_tensor *tensor);

#endif
