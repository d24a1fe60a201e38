/* What a call needs when its tensors are measured or clipped one by one. */
#ifndef CORE_EACH_TENSOR_H
#define CORE_EACH_TENSOR_H

#include "core/plan.h"

/* Decides whether the listed work is measured that way, and makes room for it. */
optim_status prepare_each_tensor(struct plan *plan);

/* After the listed work has been measured. */
void note_measured(struct plan *plan);

/* Fails if a listed tensor would be clipped by a norm that nothing has measured. */
optim_status check_measured(const struct plan *plan);

#endif
