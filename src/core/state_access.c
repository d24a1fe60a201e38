/* Reading and writing a tensor's state, and counting its bytes. */
#include "core/check.h"
#include "core/optimizer.h"
#include "core/state.h"

static optim_status no_state(void) {
    return FAIL(OPTIM_ERROR_NOT_FOUND, "it has no state, since it has always been frozen");
}

struct piece {
    char *start;
    size_t bytes;
};

static optim_status find_piece(const struct slot *slot, optim_state state, int64_t first,
                               int64_t count, const void *values, struct piece *piece) {
    if ((unsigned)state > OPTIM_MOMENT2_MAX)
        return FAIL(OPTIM_ERROR_INVALID, "state is %d, which is no optim_state", (int)state);
    const int buffer = MOMENT1 + (int)state;
    const int width = element_bytes(slot->layout, buffer);
    if (!has_state(slot))
        return no_state();
    if (width == 0)
        return FAIL(OPTIM_ERROR_NOT_FOUND, "it has no %s", buffer_name(buffer));
    TRY(check_count("first", first, slot->count));
    TRY(check_count("count", count, slot->count - first));
    TRY(check_buffer("values", values, count, width));
    *piece = (struct piece){count ? slot->buffers.of[buffer] + first * width : NULL,
                            (size_t)(count * width)};
    return OPTIM_OK;
}

static optim_status locate(const optim_optimizer *optimizer, int64_t id, optim_state state,
                           int64_t first, int64_t count, const void *values, struct piece *piece) {
    TRY(check_id(optimizer, id));
    const struct plan *plan = &optimizer->plan;
    return blame(find_piece(&plan->engine.slots[id], state, first, count, values, piece), id,
                 plan->records[id].name);
}

static optim_status copy(const optim_optimizer *optimizer, void *to, const void *from,
                         size_t bytes) {
    const struct device *device = optimizer->plan.engine.device;
    return bytes ? device->backend->copy(device, to, from, bytes) : OPTIM_OK;
}

optim_status optim_read_state(optim_optimizer *optimizer, int64_t id, optim_state state,
                              int64_t first, int64_t count, void *values) {
    struct piece piece;
    TRY(locate(optimizer, id, state, first, count, values, &piece));
    return copy(optimizer, values, piece.start, piece.bytes);
}

optim_status optim_write_state(optim_optimizer *optimizer, int64_t id, optim_state state,
                               int64_t first, int64_t count, const void *values) {
    struct piece piece;
    TRY(locate(optimizer, id, state, first, count, values, &piece));
    return copy(optimizer, piece.start, values, piece.bytes);
}

optim_status optim_get_step_count(optim_optimizer *optimizer, int64_t id, int64_t *steps) {
    TRY(check_id(optimizer, id));
    REQUIRE(steps);
    const struct slot *slot = &optimizer->plan.engine.slots[id];
    if (has_state(slot))
        return copy(optimizer, steps, slot->step, sizeof *steps);
    *steps = 0;
    return OPTIM_OK;
}

optim_status optim_set_step_count(optim_optimizer *optimizer, int64_t id, int64_t steps) {
    TRY(check_id(optimizer, id));
    const struct slot *slot = &optimizer->plan.engine.slots[id];
    TRY(blame(has_state(slot) ? check_count("steps", steps, INT64_MAX) : no_state(), id,
              optimizer->plan.records[id].name));
    return copy(optimizer, slot->step, &steps, sizeof steps);
}

optim_status optim_get_memory(const optim_optimizer *optimizer, optim_memory *memory) {
    REQUIRE(optimizer);
    TRY(CHECK_STRUCT(memory, optim_memory));
    const struct plan *plan = &optimizer->plan;
    int64_t bytes[BUFFER_KINDS] = {0};
    int64_t all_buffers = 0;
    for (int32_t id = 0; id < plan->engine.slot_count; id++) {
        const struct slot *slot = &plan->engine.slots[id];
        if (!plan->records[id].owns_state || !has_state(slot))
            continue;
        for (int buffer = MOMENT1; buffer < BUFFER_KINDS; buffer++) {
            bytes[buffer] += (int64_t)buffer_bytes(slot, buffer);
            all_buffers += (int64_t)buffer_bytes(slot, buffer);
        }
    }
    const int64_t *held = plan->engine.heap.bytes;
    memory->total = held[ON_HOST] + held[ON_DEVICE];
    memory->on_gpu = plan->engine.device->ordinal == OPTIM_HOST ? 0 : held[ON_DEVICE];
    memory->moment1 = bytes[MOMENT1];
    memory->moment2 = bytes[MOMENT2];
    memory->moment2_max = bytes[MOMENT2_MAX];
    memory->overhead = memory->total - all_buffers;
    return OPTIM_OK;
}
