/* The checks of optim_apply_linear. */
#ifndef CORE_STEP_LINEAR_H
#define CORE_STEP_LINEAR_H

#include "core/plan.h"

optim_status step_linear(struct plan *plan, int32_t slot, const optim_linear *linear);

#endif
