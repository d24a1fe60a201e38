/* Reading and writing a tensor's state. */
#include <string.h>

#include "core/check.h"
#include "core/optimizer.h"
#include "core/state.h"
#include "cpu/convert.h"

enum direction { READ, WRITE };

/* Elements [first, first + count) of one kind of state, and the caller's side of them. */
struct transfer {
    const struct plan *plan;
    const struct slot *slot;
    enum direction direction;
    int64_t first, count;
    char *values;
};

static optim_status no_state(void) {
    return FAIL(OPTIM_ERROR_NOT_FOUND, "it has no state, since it has always been frozen");
}

static optim_status move(const struct transfer *transfer, char *stored, void *host, int64_t bytes) {
    return transfer->direction == READ ? plan_copy(transfer->plan, host, stored, (size_t)bytes)
                                       : plan_copy(transfer->plan, stored, host, (size_t)bytes);
}

static optim_status check_range(const struct transfer *transfer, int64_t length, int value_bytes) {
    TRY(check_count("first", transfer->first, length));
    TRY(check_count("count", transfer->count, length - transfer->first));
    return check_buffer("values", transfer->values, transfer->count, value_bytes);
}

static optim_status move_as_stored(const struct transfer *transfer, char *buffer, int64_t length,
                                   int width) {
    TRY(check_range(transfer, length, width));
    if (transfer->count == 0)
        return OPTIM_OK;
    return move(transfer, buffer + transfer->first * width, transfer->values,
                transfer->count * width);
}

/* The weights take part, since a master counts only while it agrees with them. */
static optim_status move_master(const struct transfer *transfer) {
    enum { PIECE = 2048 };
    const struct layout layout = transfer->slot->layout;
    float weights[PIECE] = {0}, master[PIECE] = {0}, values[PIECE] = {0};
    const struct buffers staged = {.of = {[WEIGHTS] = (char *)weights, [MASTER] = (char *)master}};
    TRY(check_range(transfer, transfer->slot->count, sizeof(float)));

    for (int64_t done = 0; done < transfer->count; done += PIECE) {
        const int64_t count = lesser(transfer->count - done, PIECE);
        const struct buffers stored = buffers_from(transfer->slot, NULL, transfer->first + done);
        char *callers = transfer->values + done * (int64_t)sizeof(float);
        if (transfer->direction == WRITE) {
            memcpy(values, callers, (size_t)count * sizeof(float));
            encode_master(&staged, count, layout, values);
        }
        for (int b = 0; b < BUFFER_KINDS; b++)
            if (staged.of[b])
                TRY(move(transfer, stored.of[b], staged.of[b], count * element_bytes(layout, b)));
        if (transfer->direction == READ) {
            decode_master(&staged, count, layout, values);
            memcpy(callers, values, (size_t)count * sizeof(float));
        }
    }
    return OPTIM_OK;
}

static optim_status move_row_steps(const struct transfer *transfer) {
    const struct slot *slot = transfer->slot;
    if (!slot->row_steps)
        return FAIL(OPTIM_ERROR_NOT_FOUND, "it has no row_steps");
    return move_as_stored(transfer, (char *)slot->row_steps, row_count_of(slot), sizeof(int64_t));
}

static optim_status move_state(const struct transfer *transfer, optim_state state) {
    const struct slot *slot = transfer->slot;
    if ((unsigned)state > OPTIM_ROW_STEPS)
        return FAIL(OPTIM_ERROR_INVALID, "state is %d, which is no optim_state", (int)state);
    if (!has_state(slot))
        return no_state();
    if (state == OPTIM_ROW_STEPS)
        return move_row_steps(transfer);
    const int buffer = MOMENT1 + (int)state;
    const int width = element_bytes(slot->layout, buffer);
    if (width == 0)
        return FAIL(OPTIM_ERROR_NOT_FOUND, "it has no %s", buffer_name(buffer));
    return buffer == MASTER
               ? move_master(transfer)
               : move_as_stored(transfer, slot->buffers.of[buffer], slot->count, width);
}

static optim_status access_state(optim_optimizer *optimizer, int64_t id, optim_state state,
                                 struct transfer transfer) {
    TRY(check_id(optimizer, id));
    transfer.plan = &optimizer->plan;
    transfer.slot = &optimizer->plan.engine.slots[id];
    return blame(move_state(&transfer, state), id, optimizer->plan.records[id].name);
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
    const struct slot *slot = &plan->engine.slots[id];
    if (!has_state(slot) || buffer_bytes(slot, MASTER) == 0)
        return OPTIM_OK;
    TRY(plan_allow_tuning(plan, "refresh a master"));
    /* A master of zeros yields to its weights. */
    return plan->engine.device->backend->zero(plan->engine.device, slot->buffers.of[MASTER],
                                              buffer_bytes(slot, MASTER));
}

optim_status optim_get_step_count(optim_optimizer *optimizer, int64_t id, int64_t *steps) {
    TRY(check_id(optimizer, id));
    REQUIRE(steps);
    const struct slot *slot = &optimizer->plan.engine.slots[id];
    if (has_state(slot))
        return plan_copy(&optimizer->plan, steps, slot->step, sizeof *steps);
    *steps = 0;
    return OPTIM_OK;
}

optim_status optim_set_step_count(optim_optimizer *optimizer, int64_t id, int64_t steps) {
    TRY(check_id(optimizer, id));
    const struct slot *slot = &optimizer->plan.engine.slots[id];
    TRY(blame(has_state(slot) ? check_count("steps", steps, INT64_MAX) : no_state(), id,
              optimizer->plan.records[id].name));
    return plan_copy(&optimizer->plan, slot->step, &steps, sizeof steps);
}
