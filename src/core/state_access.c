/* Reading and writing a tensor's state. */
#include <inttypes.h>

#include "base/check.h"
#include "core/allocate.h"
#include "core/formats.h"
#include "core/optimizer.h"
#include "core/shards.h"
#include "core/transfer.h"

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

static optim_status move_row_steps(struct transfer *transfer, const struct global_tensor *global) {
    TRY(locate(transfer, global, transfer->tensor->row_width, sizeof(int64_t)));
    if (transfer->count == 0)
        return OPTIM_OK;
    const int64_t *given = (const void *)transfer->values;
    for (int64_t i = 0; transfer->direction == WRITE && i < transfer->count; i++)
        TRY(check_count("a row's step count", given[i], INT64_MAX));
    int64_t *stored = transfer->tensor->row_steps + transfer->first;
    const size_t bytes = (size_t)transfer->count * sizeof *stored;
    return transfer->direction == READ
               ? device_copy(transfer->device, transfer->values, stored, bytes)
               : device_copy(transfer->device, stored, transfer->values, bytes);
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
    if (kind->buffer == MASTER && transfer->direction == WRITE && plan->ranks.ops)
        return FAIL(OPTIM_ERROR_UNSUPPORTED,
                    "writing a sharded master would leave the ranks with different weights");
    TRY(locate(transfer, global, 1, dtype_bytes(working_dtype(tensor->layout))));
    return transfer_values(transfer);
}

static optim_status access_state(optim_optimizer *optimizer, int64_t id, optim_state state,
                                 struct transfer transfer) {
    TRY(check_id(optimizer, id));
    transfer.device = optimizer->plan.engine.device;
    transfer.tensor = &optimizer->plan.engine.tensors[id];
    const struct host_tensor *host = &optimizer->plan.host_tensors[id];
    return with_tensor_context(move_state(&optimizer->plan, &transfer, &host->global, state), id,
                               host->name);
}

optim_status optim_read_state(optim_optimizer *optimizer, int64_t id, optim_state state,
                              int64_t first, int64_t count, void *values) {
    return access_state(
        optimizer, id, state,
        (struct transfer){.direction = READ, .first = first, .count = count, .values = values});
}

optim_status optim_write_state(optim_optimizer *optimizer, int64_t id, optim_state state,
                               int64_t first, int64_t count, const void *values) {
    return access_state(
        optimizer, id, state,
        (struct transfer){
            .direction = WRITE, .first = first, .count = count, .values = (char *)values});
}

optim_status optim_refresh_master(optim_optimizer *optimizer, int64_t id) {
    TRY(check_id(optimizer, id));
    const struct plan *plan = &optimizer->plan;
    const struct device_tensor *tensor = &plan->engine.tensors[id];
    if (!has_state(tensor) || state_bytes(tensor, kind_in(MASTER)) == 0)
        return OPTIM_OK;
    TRY(plan_allow_tuning(plan, "refresh a master"));
    /* A master of zeros yields to its weights. */
    return plan->engine.device->memory->zero(plan->engine.device, tensor->buffers.of[MASTER],
                                             state_bytes(tensor, kind_in(MASTER)));
}

optim_status optim_get_step_count(optim_optimizer *optimizer, int64_t id, int64_t *steps) {
    TRY(check_id(optimizer, id));
    REQUIRE(steps);
    const struct device_tensor *tensor = &optimizer->plan.engine.tensors[id];
    if (has_state(tensor))
        return plan_copy(&optimizer->plan, steps, tensor->step, sizeof *steps);
    *steps = 0;
    return OPTIM_OK;
}

optim_status optim_set_step_count(optim_optimizer *optimizer, int64_t id, int64_t steps) {
    TRY(check_id(optimizer, id));
    const struct device_tensor *tensor = &optimizer->plan.engine.tensors[id];
    TRY(with_tensor_context(has_state(tensor) ? check_count("steps", steps, INT64_MAX) : no_state(),
                            id, optimizer->plan.host_tensors[id].name));
    return plan_copy(&optimizer->plan, tensor->step, &steps, sizeof steps);
}
