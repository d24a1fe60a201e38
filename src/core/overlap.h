/* Finding buffers that overlap, without comparing every pair. */
#ifndef CORE_OVERLAP_H
#define CORE_OVERLAP_H

#include "core/plan.h"

/* Sorts the weights and state of all tensors by address, and fails if any two overlap. */
optim_status index_written_buffers(struct plan *plan);

/* These fail if the tensor's gradient, or some other argument, overlaps a buffer in that index. */
optim_status check_gradient_overlap(const struct plan *plan, int32_t id);
optim_status check_argument_overlap(const struct plan *plan, const char *field, const void *memory,
                                    size_t bytes);

/* Fails if zeroing one gradient of the work list would change another. */
optim_status check_zeroed_overlap(struct plan *plan);

/* For what a step reads while it writes: weights, state and zeroed gradients must lie elsewhere.
 * The work must have been listed. */
optim_status check_input_overlap(const struct plan *plan, const char *field, const void *memory,
                                 size_t bytes);

#endif
