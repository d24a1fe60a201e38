/* Stepping a linear layer from its inputs and output gradients. */
#ifndef CPU_LINEAR_H
#define CPU_LINEAR_H

#include "backend.h"

optim_status cpu_apply_linear(struct backend_view *view, const struct step_settings *settings,
                              int32_t slot, const optim_linear *linear);

#endif
