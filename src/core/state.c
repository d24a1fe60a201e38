#include "core/state.h"

#include <string.h>

#include "core/check.h"
#include "core/work.h"

/* From this size, padding a buffer by up to a page costs little. */
enum { STAGGERED_BYTES = 256 * 1024, STAGGER_BYTES = 768 };

/* Where a buffer starts in its block, given the bytes in use before it. Large buffers each start
 * elsewhere in a page: a CPU takes a load for dependent on a store with the same low 12 bits. */
static size_t place(const struct heap *heap, const struct slot *slot, int buffer, size_t used) {
    if (buffer_bytes(slot, buffer) < STAGGERED_BYTES)
        return round_up(used, heap->device->alignment);
    const size_t within_page = (size_t)(buffer - GRAD) * STAGGER_BYTES;
    return used + (within_page - used) % PAGE_BYTES;
}

static optim_status allocate_maximum(struct heap *heap, struct slot *slot, struct record *record) {
    const size_t start = place(heap, slot, MOMENT2_MAX, 0);
    TRY(heap_allocate(heap, ON_DEVICE, start + buffer_bytes(slot, MOMENT2_MAX), &record->maximum));
    heap_advise(heap, &record->maximum, is_lazy(slot));
    slot->buffers.of[MOMENT2_MAX] = (char *)record->maximum.memory + start;
    return OPTIM_OK;
}

optim_status allocate_state(struct heap *heap, struct slot *slot, struct record *record) {
    /* The step counts come first. */
    size_t used = sizeof *slot->step + (size_t)row_step_bytes(slot);
    size_t starts[BUFFER_KINDS] = {0};
    for (int buffer = MOMENT1; buffer < BUFFER_KINDS; buffer++) {
        if (buffer == MOMENT2_MAX || !element_bytes(slot->layout, buffer))
            continue;
        starts[buffer] = place(heap, slot, buffer, used);
        used = starts[buffer] + buffer_bytes(slot, buffer);
    }
    TRY(heap_allocate(heap, ON_DEVICE, used, &record->state));
    heap_advise(heap, &record->state, is_lazy(slot));
    const optim_status status =
        slot->layout.amsgrad ? allocate_maximum(heap, slot, record) : OPTIM_OK;
    if (status != OPTIM_OK) {
        release_state(heap, record);
        return status;
    }
    slot->step = record->state.memory;
    slot->row_steps = row_step_bytes(slot) ? slot->step + 1 : NULL;
    for (int buffer = MOMENT1; buffer < BUFFER_KINDS; buffer++)
        if (starts[buffer])
            slot->buffers.of[buffer] = (char *)record->state.memory + starts[buffer];
    return OPTIM_OK;
}

void release_state(struct heap *heap, struct record *record) {
    heap_release(heap, ON_DEVICE, &record->state);
    heap_release(heap, ON_DEVICE, &record->maximum);
}

static bool in_groups(const struct plan *plan, int32_t id, struct range groups) {
    const int32_t group = plan->engine.slots[id].group;
    return !plan->records[id].removed && group >= groups.first && group < groups.end;
}

/* The group's config still holds the old setting while its tensors are switched. */
static bool is_starting(const struct plan *plan, int32_t id, struct range groups) {
    return in_groups(plan, id, groups) &&
           !plan->engine.configs[plan->engine.slots[id].group].amsgrad;
}

static optim_status attach_maximum(struct plan *plan, int32_t id) {
    struct slot *slot = &plan->engine.slots[id];
    struct record *record = &plan->records[id];
    slot->layout.amsgrad = true;
    if (!has_state(slot))
        return OPTIM_OK;
    if (record->owns_state)
        return allocate_maximum(&plan->engine.heap, slot, record);
    slot->buffers.of[MOMENT2_MAX] = record->given_maximum;
    TRY(check_buffer(buffer_name(MOMENT2_MAX), record->given_maximum, slot->count,
                     element_bytes(slot->layout, MOMENT2_MAX)));
    return check_slot_reach(plan, slot);
}

static void detach_maximum(struct plan *plan, int32_t id) {
    heap_release(&plan->engine.heap, ON_DEVICE, &plan->records[id].maximum);
    plan->engine.slots[id].buffers.of[MOMENT2_MAX] = NULL;
    plan->engine.slots[id].layout.amsgrad = false;
    plan->slots_changed = true;
}

/* Reading a page that was never written costs no memory, but writing zeros to one would. */
static void copy_what_differs(char *to, const char *from, size_t bytes) {
    for (size_t done = 0; done < bytes; done += CACHE_LINE_BYTES) {
        const size_t here = bytes - done < CACHE_LINE_BYTES ? bytes - done : CACHE_LINE_BYTES;
        if (memcmp(to + done, from + done, here) != 0)
            memcpy(to + done, from + done, here);
    }
}

static optim_status seed_maximum(const struct plan *plan, const struct slot *slot) {
    char *const *buffers = slot->buffers.of;
    if (!has_state(slot))
        return OPTIM_OK;
    if (!is_lazy(slot) || plan->engine.device->ordinal != OPTIM_HOST)
        return plan_copy(plan, buffers[MOMENT2_MAX], buffers[MOMENT2], buffer_bytes(slot, MOMENT2));
    copy_what_differs(buffers[MOMENT2_MAX], buffers[MOMENT2], buffer_bytes(slot, MOMENT2));
    return OPTIM_OK;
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
            TRY(seed_maximum(plan, &plan->engine.slots[id]));
    return OPTIM_OK;
}

optim_status start_amsgrad(struct plan *plan, struct range groups) {
    const optim_status status = attach_and_seed(plan, groups);
    for (int32_t id = 0; status != OPTIM_OK && id < plan->engine.slot_count; id++)
        if (is_starting(plan, id, groups))
            detach_maximum(plan, id);
    return status;
}

void stop_amsgrad(struct plan *plan, struct range groups) {
    for (int32_t id = 0; id < plan->engine.slot_count; id++)
        if (in_groups(plan, id, groups))
            detach_maximum(plan, id);
}
