/* Finding buffers that overlap, without comparing every pair. */
#ifndef CORE_OVERLAP_H
#define CORE_OVERLAP_H

#include "core/plan.h"

/* Sorts the weights and state of all tensors by address, and fails if any two overlap. */
optim_status index_written_buffers(struct plan *plan);

/* Fails if the tensor's gradient overlaps a buffer in that index. */
optim_status check_grad_overlap(const struct plan *plan, int32_t id);

#endif
