#include "core/ownership.h"

#include <inttypes.h>

#include "core/plan_private.h"

#define HOW_TO_MEND "leave state NULL, and copy values with optim_read_state and optim_write_state"

static bool is_within(const void *memory, const struct allocation *allocation) {
    return (uintptr_t)memory - (uintptr_t)allocation->memory < allocation->bytes;
}

/* The control block, which has the loss scale, lasts as long as the optimizer. */
bool is_optimizers_memory(const struct plan *plan, const void *memory, size_t bytes) {
    if (!memory || bytes == 0 || is_within(memory, &plan->engine.control))
        return false;
    return is_within(memory, &plan->tensor_storage) ||
           heap_holds(&plan->engine.heap, memory, bytes);
}

optim_status check_callers_memory(const struct plan *plan, const char *field, const void *memory,
                                  size_t bytes) {
    if (!is_optimizers_memory(plan, memory, bytes))
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_OVERLAP, "%s overlaps memory that the optimizer owns and may free",
                field);
}

optim_status check_callers_gradient(const struct plan *plan, const struct device_tensor *tensor,
                                    const struct gradient *gradient) {
    const optim_rows *rows = &gradient->rows;
    const size_t width = (size_t)element_bytes(tensor->layout, GRAD);
    TRY(check_callers_memory(plan, "grad", gradient->dense, (size_t)tensor->count * width));
    TRY(check_callers_memory(plan, "rows.indices", rows->indices,
                             (size_t)(rows->count * index_bytes(rows))));
    return check_callers_memory(plan, "rows.values", rows->values,
                                (size_t)(rows->count * tensor->row_width) * width);
}

optim_status check_callers_tensor(const struct plan *plan, const struct device_tensor *tensor,
                                  const struct host_tensor *host) {
    for (int buffer = 0; buffer < ALL_BUFFER_KINDS; buffer++) {
        const optim_status status =
            check_callers_memory(plan, buffer_name(buffer), buffer_memory(tensor, buffer),
                                 (size_t)buffer_bytes(tensor, buffer));
        if (status != OPTIM_OK)
            return buffer < FIRST_STATE
                       ? status
                       : FAIL(status, "%s is state that the optimizer owns: " HOW_TO_MEND,
                              buffer_name(buffer));
    }
    return check_callers_gradient(plan, tensor, &host->gradient);
}

/* The addresses alone would not tell, since the caller may have been given them anew. */
optim_status check_not_freed(const struct plan *plan, const optim_tensor *given) {
    if (!given->step || !is_within(given->lr_scale, &plan->tensor_storage))
        return OPTIM_OK;
    const size_t slot = ((uintptr_t)given->lr_scale - (uintptr_t)plan->engine.tensors) /
                        sizeof(struct device_tensor);
    if (slot >= (size_t)plan->engine.tensor_count ||
        plan->host_tensors[slot].freed_step != given->step)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_INVALID, "its state was freed with tensor %" PRId64 ": " HOW_TO_MEND,
                plan->host_tensors[slot].id);
}
