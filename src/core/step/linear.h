/* The checks of optim_apply_linear. */
#ifndef CORE_STEP_LINEAR_H
#define CORE_STEP_LINEAR_H

#include "core/optimizer.h"

optim_status step_linear(optim_optimizer *opt, int32_t slot, const optim_linear *linear);

#endif
