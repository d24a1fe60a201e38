#include "core/tensors/ownership.h"

#include <inttypes.h>

#include "base/check.h"
#include "core/optimizer_private.h"

#define HOW_TO_MEND "leave state NULL, and copy values with optim_read_state and optim_write_state"

static bool is_within(const void *memory, const struct allocation *allocation) {
    return (uintptr_t)memory - (uintptr_t)allocation->memory < allocation->bytes;
}

/* The control block, which has the loss scale, lasts as long as the optimizer. */
bool is_optimizers_memory(const optim_optimizer *opt, const void *address) {
    if (!address || is_within(address, &opt->view.control))
        return false;
    return is_within(address, &opt->tensor_storage) || heap_holds(&opt->view.heap, address);
}

optim_status check_callers_memory(const optim_optimizer *opt, const char *field, const void *buffer,
                                  int64_t count) {
    if (count == 0 || !is_optimizers_memory(opt, buffer))
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_OVERLAP, "%s is in memory that the optimizer owns and may free", field);
}

optim_status check_callers_scalar(const optim_optimizer *opt, const char *field, const void *scalar,
                                  int bytes) {
    TRY(check_scalar(opt->view.device, field, scalar, bytes));
    return check_callers_memory(opt, field, scalar, 1);
}

optim_status check_callers_gradient(const optim_optimizer *opt, const struct device_tensor *tensor,
                                    const struct gradient *gradient) {
    TRY(check_callers_memory(opt, "grad", gradient->dense, tensor->count));
    TRY(check_callers_memory(opt, "rows.indices", gradient->rows.indices, gradient->rows.count));
    return check_callers_memory(opt, "rows.values", gradient->rows.values, gradient->rows.count);
}

optim_status check_callers_tensor(const optim_optimizer *opt, const struct device_tensor *tensor,
                                  const struct host_tensor *host) {
    for (int buffer = FIRST_STATE; buffer < ALL_BUFFER_KINDS; buffer++)
        if (buffer_bytes(tensor, buffer) > 0 &&
            is_optimizers_memory(opt, buffer_memory(tensor, buffer)))
            return FAIL(OPTIM_ERROR_OVERLAP, "%s is state that the optimizer owns: " HOW_TO_MEND,
                        buffer_name(buffer));
    TRY(check_callers_memory(opt, "float_step", tensor->float_step, 1));
    TRY(check_callers_memory(opt, "measurement", tensor->measurement, 1));
    TRY(check_callers_memory(opt, "data", tensor->buffers.of[WEIGHTS], tensor->count));
    return check_callers_gradient(opt, tensor, &host->gradient);
}

/* The addresses alone would not tell, since the caller may have been given them anew. */
optim_status check_not_freed(const optim_optimizer *opt, const optim_tensor *given) {
    if (!given->step || !is_within(given->lr_scale, &opt->tensor_storage))
        return OPTIM_OK;
    const size_t slot =
        ((uintptr_t)given->lr_scale - (uintptr_t)opt->view.tensors) / sizeof(struct device_tensor);
    if (slot >= (size_t)opt->view.tensor_count || opt->host_tensors[slot].freed_step != given->step)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_INVALID, "its state was freed with tensor %" PRId64 ": " HOW_TO_MEND,
                opt->host_tensors[slot].id);
}
