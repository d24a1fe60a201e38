/* Turning AMSGrad on and off in the middle of a run. */
#ifndef CORE_AMSGRAD_H
#define CORE_AMSGRAD_H

#include "core/plan.h"

/* For all tensors of the groups, or for none. The groups' configs still hold the old setting. */
optim_status start_amsgrad(struct plan *plan, struct range groups);
void stop_amsgrad(struct plan *plan, struct range groups);

#endif
