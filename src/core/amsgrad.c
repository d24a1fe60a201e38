#include "core/amsgrad.h"

#include "core/check.h"
#include "core/formats.h"
#include "core/state.h"
#include "core/transfer.h"
#include "core/work.h"

static bool in_groups(const struct plan *plan, int32_t id, struct range groups) {
    const int32_t group = plan->engine.slots[id].group;
    return !plan->records[id].removed && group >= groups.first && group < groups.end;
}

static bool is_starting(const struct plan *plan, int32_t id, struct range groups) {
    return in_groups(plan, id, groups) &&
           !plan->engine.configs[plan->engine.slots[id].group].amsgrad;
}

/* The slot as it was before its 8-bit moment2 began to be widened. */
static struct slot before_widening(const struct slot *slot, const struct record *record) {
    struct slot narrow = *slot;
    narrow.layout.moment2 = OPTIM_FORMAT_8BIT;
    point_at_state(
        &narrow, MOMENT2,
        record->narrow_moment2.memory ? state_in(&record->narrow_moment2, &narrow, MOMENT2) : NULL);
    return narrow;
}

static optim_status attach_maximum(struct plan *plan, int32_t id) {
    struct heap *heap = &plan->engine.heap;
    struct slot *slot = &plan->engine.slots[id];
    struct record *record = &plan->records[id];
    const bool narrow = slot->layout.moment2 == OPTIM_FORMAT_8BIT;
    if (!record->owns_state)
        TRY(check_given_moment2(slot->layout.moment2, true));
    record->widening = narrow;
    slot->layout.amsgrad = true;
    slot->layout.moment2 = moment2_format_under(true, slot->layout.moment2);
    if (!has_state(slot))
        return OPTIM_OK;
    if (narrow)
        TRY(allocate_apart(heap, slot, MOMENT2, &record->wide_moment2));
    if (record->owns_state)
        return allocate_maximum(heap, slot, record);
    slot->buffers.of[MOMENT2_MAX] = record->given_maximum;
    TRY(check_buffer(buffer_name(MOMENT2_MAX), record->given_maximum, slot->count,
                     element_bytes(slot->layout, MOMENT2_MAX)));
    return check_slot_reach(plan, slot);
}

static void detach_maximum(struct plan *plan, int32_t id) {
    release_maximum(&plan->engine.heap, &plan->records[id]);
    plan->engine.slots[id].buffers.of[MOMENT2_MAX] = NULL;
    plan->engine.slots[id].layout.amsgrad = false;
    plan->slots_changed = true;
}

static optim_status seed_maximum(const struct plan *plan, int32_t id) {
    const struct slot *slot = &plan->engine.slots[id];
    char *const *buffers = slot->buffers.of;
    if (!has_state(slot))
        return OPTIM_OK;
    if (plan->records[id].widening) {
        const struct slot narrow = before_widening(slot, &plan->records[id]);
        TRY(transcode(plan, slot, &narrow, MOMENT2));
    }
    return write_stored(plan, slot, buffers[MOMENT2_MAX], buffers[MOMENT2],
                        state_bytes(slot, MOMENT2));
}

static optim_status attach_and_seed(struct plan *plan, struct range groups) {
    plan->slots_changed = true;
    for (int32_t id = 0; id < plan->engine.slot_count; id++)
        if (is_starting(plan, id, groups))
            TRY(blame(attach_maximum(plan, id), id, plan->records[id].name));
    /* A buffer of the caller's may overlap another, which must come out before it is written. */
    TRY(list_all_work(plan));
    for (int32_t id = 0; id < plan->engine.slot_count; id++)
        if (is_starting(plan, id, groups))
            TRY(seed_maximum(plan, id));
    return OPTIM_OK;
}

/* Keeps the new buffers or the old ones, and frees the others. */
static void settle(struct plan *plan, int32_t id, bool started) {
    struct record *record = &plan->records[id];
    struct slot *slot = &plan->engine.slots[id];
    if (!started)
        detach_maximum(plan, id);
    if (!record->widening)
        return;
    if (!started)
        *slot = before_widening(slot, record);
    heap_release(&plan->engine.heap, ON_DEVICE,
                 started ? &record->narrow_moment2 : &record->wide_moment2);
    record->widening = false;
}

optim_status start_amsgrad(struct plan *plan, struct range groups) {
    const optim_status status = attach_and_seed(plan, groups);
    for (int32_t id = 0; id < plan->engine.slot_count; id++)
        if (is_starting(plan, id, groups))
            settle(plan, id, status == OPTIM_OK);
    return status;
}

void stop_amsgrad(struct plan *plan, struct range groups) {
    for (int32_t id = 0; id < plan->engine.slot_count; id++)
        if (in_groups(plan, id, groups))
            detach_maximum(plan, id);
}
