/* Adding, changing and removing an optimizer's tensors.  */
#ifndef CORE_TENSORS_TENSORS_H
#define CORE_TENSORS_TENSORS_H

#include "core/plan.h"

/* It takes the next id. With `needs_state`, it must bring its own unless it is frozen. */
optim_status add_tensor(struct plan *plan, const optim_tensor *given, bool needs_state);
optim_status remove_tensor(struct plan *plan, int32_t slot);

/* Frees what the optimizer holds for all tensors, with no check. */
void release_tensors(struct plan *plan);

optim_status find_tensor(const struct plan *plan, const char *name, int64_t *id);

/* Either of `dense` and `rows` may be NULL, or both. */
optim_status set_gradient(struct plan *plan, int32_t slot, void *dense, const optim_rows *rows);
optim_status set_weights(struct plan *plan, int32_t slot, void *data);
optim_status set_frozen(struct plan *plan, int32_t slot, bool frozen);
optim_status set_lr_scale(struct plan *plan, int32_t slot, double lr_scale);

/* For a tensor that has always been frozen, and the way back. */
optim_status give_state(struct plan *plan, int32_t slot);
void take_state_back(struct plan *plan, int32_t slot);

#endif
