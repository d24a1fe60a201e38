#include "core/state_access.h"

#include <inttypes.h>

#include "base/check.h"

static optim_status no_state(void) {
    return FAIL(OPTIM_ERROR_NOT_FOUND, "it has no state, since it has always been frozen");
}

/* Checks a range of the whole tensor, in units of `unit` elements, and makes it one of the tensor.
 */
static optim_status locate(struct transfer *transfer, const struct global_tensor *global,
                           int64_t unit, int width) {
    const int64_t start = global->first_kept / unit, end = start + transfer->tensor->count / unit;
    TRY(check_count("first", transfer->first, global->count / unit));
    TRY(check_count("count", transfer->count, global->count / unit - transfer->first));
    if (transfer->first < start || transfer->first + transfer->count > end)
        return FAIL(OPTIM_ERROR_NOT_FOUND,
                    "this rank keeps only [%" PRId64 ", %" PRId64 "); see optim_get_shard", start,
                    end);
    transfer->first -= start;
    return check_buffer("values", transfer->values, transfer->count, width);
}

/* For values of 8 bytes that are stored as they are. */
static optim_status move_words(const struct transfer *transfer) {
    if (transfer->count == 0)
        return OPTIM_OK;
    char *stored = buffer_memory(transfer->tensor, transfer->buffer) + transfer->first * 8;
    const size_t bytes = (size_t)transfer->count * 8;
    return transfer->direction == READ
               ? device_copy(transfer->device, transfer->values, stored, bytes)
               : device_copy(transfer->device, stored, transfer->values, bytes);
}

static optim_status move_row_steps(struct transfer *transfer, const struct global_tensor *global) {
    TRY(locate(transfer, global, transfer->tensor->row_width, sizeof(int64_t)));
    const int64_t *given = (const void *)transfer->values;
    for (int64_t i = 0; transfer->direction == WRITE && i < transfer->count; i++)
        TRY(check_count("a row's step count", given[i], INT64_MAX));
    return move_words(transfer);
}

static optim_status move_norm_average(const struct transfer *transfer) {
    const int64_t values = buffer_values(transfer->tensor, NORM_AVERAGE);
    TRY(check_count("first", transfer->first, values));
    TRY(check_count("count", transfer->count, values - transfer->first));
    TRY(check_buffer("values", transfer->values, transfer->count, sizeof(double)));
    const double *given = (const void *)transfer->values;
    for (int64_t i = 0; transfer->direction == WRITE && i < transfer->count; i++)
        TRY(check_non_negative("a value of norm_average", given[i]));
    return move_words(transfer);
}

static const struct state_kind *kind_named(optim_state state) {
    FOR_EACH_STATE (kind)
        if (kind->public_name == state)
            return kind;
    return NULL;
}

static optim_status move_state(const struct plan *plan, struct transfer *transfer,
                               const struct global_tensor *global, optim_state state) {
    const struct device_tensor *tensor = transfer->tensor;
    const struct state_kind *kind = kind_named(state);
    if (!kind)
        return FAIL(OPTIM_ERROR_INVALID, "state is %d, which is no optim_state", (int)state);
    if (!has_state(tensor))
        return no_state();
    if (!has_kind(tensor, kind))
        return FAIL(OPTIM_ERROR_NOT_FOUND, "it has no %s", kind->field);
    transfer->buffer = kind->buffer;
    if (kind->buffer == ROW_STEPS)
        return move_row_steps(transfer, global);
    if (kind->buffer == NORM_AVERAGE)
        return move_norm_average(transfer);
    if (kind->buffer == MASTER && transfer->direction == WRITE && is_sharded(plan_ranks(plan)))
        return FAIL(OPTIM_ERROR_UNSUPPORTED,
                    "writing a sharded master would leave the ranks with different weights");
    if (kind->buffer == MASTER)
        TRY(plan_check_not_averaged(plan));
    TRY(locate(transfer, global, 1, dtype_bytes(working_dtype(tensor->layout))));
    return transfer_values(transfer);
}

optim_status access_state(const struct plan *plan, int32_t slot, optim_state state,
                          struct transfer transfer) {
    transfer.device = plan_device(plan);
    transfer.tensor = plan_tensor(plan, slot);
    return about_tensor(plan, slot,
                        move_state(plan, &transfer, &plan_host_tensor(plan, slot)->global, state));
}

optim_status refresh_master(const struct plan *plan, int32_t slot) {
    const struct device_tensor *tensor = plan_tensor(plan, slot);
    if (!has_state(tensor) || buffer_bytes(tensor, MASTER) == 0)
        return OPTIM_OK;
    TRY(plan_check_not_averaged(plan));
    TRY(plan_allow_tuning(plan, "refresh a master"));
    /* A master of zeros yields to its weights. */
    return device_zero(plan_device(plan), tensor->buffers.of[MASTER],
                       (size_t)buffer_bytes(tensor, MASTER));
}

optim_status get_step_count(const struct plan *plan, int32_t slot, int64_t *steps) {
    const struct device_tensor *tensor = plan_tensor(plan, slot);
    if (has_state(tensor))
        return device_copy(plan_device(plan), steps, tensor->step, sizeof *steps);
    *steps = 0;
    return OPTIM_OK;
}

optim_status set_step_count(const struct plan *plan, int32_t slot, int64_t steps) {
    const struct device_tensor *tensor = plan_tensor(plan, slot);
    TRY(about_tensor(plan, slot,
                     has_state(tensor) ? check_count("steps", steps, INT64_MAX) : no_state()));
    const float rounded = (float)steps;
    if (tensor->float_step)
        TRY(device_copy(plan_device(plan), tensor->float_step, &rounded, sizeof rounded));
    return device_copy(plan_device(plan), tensor->step, &steps, sizeof steps);
}
