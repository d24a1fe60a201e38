/* What a call needs when its tensors are measured or clipped one by one. */
#ifndef CORE_STEP_EACH_TENSOR_H
#define CORE_STEP_EACH_TENSOR_H

#include "core/plan.h"

/* Whether a step must measure for that. */
bool needs_each_norm(const struct plan *plan);

/* Decides whether the listed work is measured that way, and makes room for it. */
optim_status prepare_each_tensor(struct plan *plan);

/* After the listed work has been measured. The first of a step makes those of earlier steps void.
 */
void note_measured(struct plan *plan);
void note_updated(struct plan *plan);

/* Fails if a listed tensor would be clipped by a norm that nothing has measured. */
optim_status check_measured(const struct plan *plan);

optim_status keep_grad_norms(struct plan *plan, bool keep);
optim_status get_grad_norms(const struct plan *plan, const int64_t *ids, int64_t id_count,
                            double *norms, bool *overflowed);

#endif
