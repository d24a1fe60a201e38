/* The addresses that each of a tensor's buffers covers. */
#ifndef CORE_TENSORS_SPANS_H
#define CORE_TENSORS_SPANS_H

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

/* It is empty if the tensor has no such buffer. */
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

#endif
