/* Where a step ends, so that it moves every average of the weights exactly once.
 *
 * An update moves the averages of its own tensors. Those of all others move when the step ends. */
#ifndef CORE_STEP_EMA_STEP_H
#define CORE_STEP_EMA_STEP_H

#include "core/optimizer.h"

/* Round an update of the optimizer's work list, or of one tensor that is not in it. A tensor's
 * second update shows that the last step has ended, though nobody has said so. */
optim_status before_updates(optim_optimizer *opt);
optim_status after_updates(optim_optimizer *opt);
optim_status before_update_of(optim_optimizer *opt, int32_t slot);
void after_update_of(optim_optimizer *opt, int32_t slot);

/* It does nothing unless there has been an update since the last end, and otherwise the optimizer's
 * tables must be up to date. */
optim_status end_ema_step(optim_optimizer *opt);

/* Call it before any average gets zeros among its other values. */
optim_status expect_unstarted_ema(optim_optimizer *opt);

/* The same before a load, which drops any step that is under way. */
optim_status restart_ema_step(optim_optimizer *opt);

#endif
