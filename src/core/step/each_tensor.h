/* What a call needs when its tensors are measured or clipped one by one. */
#ifndef CORE_STEP_EACH_TENSOR_H
#define CORE_STEP_EACH_TENSOR_H

#include "core/optimizer.h"

/* Whether a step must measure for that. */
bool needs_each_norm(const optim_optimizer *opt);

/* Decides whether the listed work is measured that way, and makes room for it. */
optim_status prepare_each_tensor(optim_optimizer *opt);

/* After the listed work has been measured. The first of a step makes those of earlier steps void.
 */
void note_measured(optim_optimizer *opt);
void note_updated(optim_optimizer *opt);

/* Fails if a listed tensor would be clipped by a norm that nothing has measured. */
optim_status check_measured(const optim_optimizer *opt);

optim_status keep_grad_norms(optim_optimizer *opt, bool keep);
optim_status get_grad_norms(const optim_optimizer *opt, const int64_t *ids, int64_t id_count,
                            double *norms, bool *overflowed);

#endif
