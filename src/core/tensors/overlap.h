/* Finding buffers that overlap, without comparing every pair. */
#ifndef CORE_TENSORS_OVERLAP_H
#define CORE_TENSORS_OVERLAP_H

#include "backend.h"
#include "core/tensors/spans.h"

/* Buffers that are written, sorted by address. Zeroed, it is empty. What a tensor has left behind
 * stays in it until the next sort, and a search passes over that. */
struct span_index {
    struct allocation storage;
    const struct keyed *spans;
    const uint64_t *ends; /* of each span, in the half of the storage that the sort left free */
    size_t count;
    struct span_tree recent; /* of tensors that have changed since the sort */
};

/* Of the weights and state of all tensors. It fails if any two overlap. */
optim_status index_written_buffers(struct heap *heap, const struct tensor_table *all,
                                   struct span_index *index);

/* Takes in one tensor's as they are now. It must already be marked AMONG_RECENT. */
optim_status index_changed_buffers(struct heap *heap, const struct tensor_table *all,
                                   struct span_index *index, int32_t slot);

/* Of a list's gradients. It fails if zeroing one would change another. */
optim_status index_zeroed_gradients(struct heap *heap, const struct tensor_table *all,
                                    const struct work_list *work, struct span_index *index);

/* These fail if a tensor's gradient, or some other argument, overlaps a buffer in the index. */
optim_status check_gradient_overlap(const struct tensor_table *all, const struct span_index *index,
                                    int32_t slot);
optim_status check_argument_overlap(const struct tensor_table *all, const struct span_index *index,
                                    const char *field, const void *memory, size_t bytes);

#endif
