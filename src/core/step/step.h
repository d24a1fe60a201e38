/* An optimizer's step and its phases. */
#ifndef CORE_STEP_STEP_H
#define CORE_STEP_STEP_H

#include "core/optimizer.h"

/* The bodies of optim_prepare, optim_step, optim_measure, optim_apply and optim_finish. */
optim_status prepare_step(optim_optimizer *opt);
optim_status take_step(optim_optimizer *opt);
optim_status measure_gradients(optim_optimizer *opt, const int64_t *ids, int64_t id_count, bool add,
                               optim_measurement *measurement);
optim_status apply_gradients(optim_optimizer *opt, const int64_t *ids, int64_t id_count,
                             const optim_measurement *measurement);
optim_status finish_step(optim_optimizer *opt);

optim_status apply_linear(optim_optimizer *opt, int32_t slot, const optim_linear *linear);
optim_status get_report(const optim_optimizer *opt, optim_report *report);

#endif
