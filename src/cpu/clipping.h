/* Tensors that are clipped by their own norms. */
#ifndef CPU_CLIPPING_H
#define CPU_CLIPPING_H

#include "backend.h"

/* Comes after the step's decision, and before its updates. */
void cpu_clip_tensors(struct engine *engine, const struct work_list *work);

/* Whether the step is skipped, or this tensor alone. */
static inline bool is_skipped(const struct engine *engine, int32_t slot) {
    return control_of(engine)->decision.skip_reasons ||
           (is_clipped_alone(engine, slot) &&
            measurement_of(&engine->tensors[slot], scratch_of(engine, slot))->overflows != 0);
}

static inline const double *grad_factor_of(const struct engine *engine, int32_t slot) {
    return is_clipped_alone(engine, slot) ? &scratch_of(engine, slot)->grad_factor
                                          : &control_of(engine)->decision.grad_factor;
}

#endif
