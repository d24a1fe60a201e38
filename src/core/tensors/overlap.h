/* Finding buffers that overlap, without comparing every pair. */
#ifndef CORE_TENSORS_OVERLAP_H
#define CORE_TENSORS_OVERLAP_H

#include "backend.h"
#include "core/tensors/host_tensor.h"

/* An `enum buffer`, or one of these. */
enum { FLOAT_STEP = ALL_BUFFER_KINDS, MEASUREMENT, ROW_VALUES, ROW_INDICES, SPAN_KINDS };

static inline bool is_gradient(int kind) {
    return kind == GRAD || kind >= ROW_VALUES;
}

static inline const char *span_name(int kind) {
    if (kind < ALL_BUFFER_KINDS)
        return buffer_name(kind);
    if (kind < ROW_VALUES)
        return kind == FLOAT_STEP ? "float_step" : "measurement";
    return kind == ROW_VALUES ? "rows.values" : "rows.indices";
}

SHARED struct span span_if_any(const void *memory, int64_t bytes) {
    return span_at(memory, memory ? (size_t)bytes : 0);
}

/* The addresses that a buffer covers. It is empty if the tensor has no such buffer. */
SHARED struct span span_of(const struct device_tensor *tensor, const struct host_tensor *host,
                           int kind) {
    const optim_rows *rows = &host->gradient.rows;
    switch (kind) {
    case FLOAT_STEP:
        return span_if_any(tensor->float_step, sizeof(float));
    case MEASUREMENT:
        return span_if_any(tensor->measurement, sizeof *tensor->measurement);
    case ROW_VALUES:
        return span_if_any(rows->values,
                           rows->count * tensor->row_width * element_bytes(tensor->layout, GRAD));
    case ROW_INDICES:
        return span_if_any(rows->indices, rows->count * index_bytes(rows));
    case WEIGHTS:
    case GRAD:
        return span_if_any(kind == GRAD ? host->gradient.dense : host->global.weights,
                           host->global.count * element_bytes(tensor->layout, kind));
    default:
        return span_if_any(buffer_memory(tensor, kind), buffer_bytes(tensor, kind));
    }
}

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
