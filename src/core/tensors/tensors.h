/* Adding, changing, resizing and removing an optimizer's tensors. */
#ifndef CORE_TENSORS_TENSORS_H
#define CORE_TENSORS_TENSORS_H

#include "core/optimizer.h"

/* It takes the next id. With `needs_state`, it must bring its own unless it is frozen. */
optim_status add_tensor(optim_optimizer *opt, const optim_tensor *given, bool needs_state);
optim_status remove_tensor(optim_optimizer *opt, int32_t slot);
optim_status resize_tensor(optim_optimizer *opt, int32_t slot, const optim_new_rows *rows);

/* Frees what the optimizer holds for all tensors, with no check. */
void release_tensors(optim_optimizer *opt);

optim_status find_tensor(const optim_optimizer *opt, const char *name, int64_t *id);

/* Either of `dense` and `rows` may be NULL, or both. */
optim_status set_gradient(optim_optimizer *opt, int32_t slot, void *dense, const optim_rows *rows);
optim_status set_weights(optim_optimizer *opt, int32_t slot, void *data);
optim_status set_frozen(optim_optimizer *opt, int32_t slot, bool frozen);
optim_status set_lr_scale(optim_optimizer *opt, int32_t slot, double lr_scale);

/* For a tensor that has always been frozen, and the way back. */
optim_status give_state(optim_optimizer *opt, int32_t slot);
void take_state_back(optim_optimizer *opt, int32_t slot);

/* From a checkpoint that has been checked. Call restore_groups after the last tensor. */
void restore_tensor_settings(optim_optimizer *opt, int32_t slot,
                             const struct tensor_settings *settings);

#endif
