#include "core/state/access.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/check.h"
#include "core/state/ema_values.h"
#include "core/step/held.h"

static optim_status no_state(void) {
    return FAIL(OPTIM_ERROR_NOT_FOUND, "it has no state, since it has always been frozen");
}

/* Checks a range of the whole tensor, in units of `unit` elements, and makes it one of the tensor.
 */
static optim_status locate(struct transfer *transfer, const struct global_tensor *global,
                           int64_t unit, int width) {
    const int64_t start = global->shard_first / unit, end = start + transfer->tensor->count / unit;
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

/* For state that has 8 bytes for each row, or for the whole tensor. */
static optim_status move_numbers(struct transfer *transfer, const struct global_tensor *global,
                                 const struct state_kind *kind) {
    if (is_replicated(kind->buffer)) {
        const int64_t values = buffer_values(transfer->tensor, kind->buffer);
        TRY(check_count("first", transfer->first, values));
        TRY(check_count("count", transfer->count, values - transfer->first));
        TRY(check_buffer("values", transfer->values, transfer->count, sizeof(double)));
    } else {
        TRY(locate(transfer, global, transfer->tensor->row_width, sizeof(int64_t)));
    }
    const void *given = transfer->values;
    char what[32];
    (void)snprintf(what, sizeof what, "a value of %s", kind->field);
    for (int64_t i = 0; transfer->direction == WRITE && i < transfer->count; i++)
        TRY(kind->buffer == ROW_STEPS
                ? check_count("a row's step count", ((const int64_t *)given)[i], INT64_MAX)
                : check_non_negative(what, ((const double *)given)[i]));
    TRY(move_words(transfer));
    /* The count's fraction is not for the caller; see fused/clipping.h. */
    if (kind->buffer == NORM_AVERAGE && transfer->direction == READ && transfer->count > 0 &&
        transfer->first + transfer->count == 2) {
        double *count = (double *)(void *)transfer->values + transfer->count - 1;
        *count = floor(*count);
    }
    return OPTIM_OK;
}

static const struct state_kind *kind_named(optim_state state) {
    FOR_EACH_STATE (kind)
        if (kind->public_name == state)
            return kind;
    return NULL;
}

static optim_status move_state(optim_optimizer *opt, int32_t slot, struct transfer *transfer,
                               optim_state state) {
    const struct global_tensor *global = &host_tensor_at(opt, slot)->global;
    const struct device_tensor *tensor = transfer->tensor;
    const struct state_kind *kind = kind_named(state);
    if (!kind)
        return FAIL(OPTIM_ERROR_INVALID, "state is %d, which is no optim_state", (int)state);
    if (!has_state(tensor))
        return no_state();
    if (!has_kind(tensor, kind))
        return FAIL(OPTIM_ERROR_NOT_FOUND, "it has no %s", kind->field);
    transfer->buffer = kind->buffer;
    if (!is_elementwise(kind->buffer) && kind->buffer != GRAD_SUM)
        return move_numbers(transfer, global, kind);
    if (kind->buffer == MASTER && transfer->direction == WRITE && is_sharded(ranks_of(opt)))
        return FAIL(OPTIM_ERROR_UNSUPPORTED,
                    "writing a sharded master would leave the ranks with different weights");
    if (kind->buffer == MASTER)
        TRY(check_not_averaged(opt));
    TRY(locate(transfer, global, 1, dtype_bytes(working_dtype(tensor->layout))));
    if (kind->buffer == GRAD_SUM)
        return transfer_sum(opt, slot, transfer);
    return kind->buffer == EMA ? transfer_ema(transfer) : transfer_values(transfer);
}

optim_status access_state(optim_optimizer *opt, int32_t slot, optim_state state,
                          struct transfer transfer) {
    const struct device_tensor tensor =
        state == OPTIM_EMA ? trained_tensor(opt, slot) : *tensor_at(opt, slot);
    transfer.device = device_of(opt);
    transfer.tensor = &tensor;
    return about_tensor(opt, slot, move_state(opt, slot, &transfer, state));
}

optim_status refresh_master(const optim_optimizer *opt, int32_t slot) {
    const struct device_tensor *tensor = tensor_at(opt, slot);
    if (!has_state(tensor) || buffer_bytes(tensor, MASTER) == 0)
        return OPTIM_OK;
    TRY(check_not_averaged(opt));
    TRY(check_not_capturing(opt, "refresh a master"));
    /* A master of zeros yields to its weights. */
    return device_zero(device_of(opt), tensor->buffers.of[MASTER],
                       (size_t)buffer_bytes(tensor, MASTER));
}

optim_status get_step_count(const optim_optimizer *opt, int32_t slot, int64_t *steps) {
    const struct device_tensor *tensor = tensor_at(opt, slot);
    if (has_state(tensor))
        return device_copy(device_of(opt), steps, tensor->step, sizeof *steps);
    *steps = 0;
    return OPTIM_OK;
}

optim_status set_step_count(const optim_optimizer *opt, int32_t slot, int64_t steps) {
    const struct device_tensor *tensor = tensor_at(opt, slot);
    TRY(about_tensor(opt, slot,
                     has_state(tensor) ? check_count("steps", steps, INT64_MAX) : no_state()));
    const float rounded = (float)steps;
    TRY(join_additions(opt));
    if (tensor->float_step)
        TRY(device_copy(device_of(opt), tensor->float_step, &rounded, sizeof rounded));
    return device_copy(device_of(opt), tensor->step, &steps, sizeof steps);
}
