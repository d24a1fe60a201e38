/* Tensors that are clipped by their own norms. */
#ifndef CPU_CLIPPING_H
#define CPU_CLIPPING_H

#include "backend.h"

/* Comes after the step's decision, and before its updates. */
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

#endif
