#include "core/state.h"

#include "base/error.h"
#include "base/pool.h"
#include "core/formats.h"

/* From this size, padding a buffer by up to a page costs little. */
enum { STAGGERED_BYTES = 256 * 1024 };

/* The step counts have the first pool, and each kind of buffer one of the others. */
enum { STEP_POOL = 0 };
_Static_assert(POOLS == 1 + MASTER - GRAD, "one pool for each kind");

static int pool_of(int buffer) {
    return buffer - GRAD;
}

/* Where a buffer starts in its block, given the bytes in use before it. */
static size_t place(const struct slot *slot, int buffer, size_t used, size_t alignment) {
    if (state_bytes(slot, buffer) < STAGGERED_BYTES)
        return round_up(used, alignment);
    const size_t within_page = (size_t)(buffer - GRAD) * STAGGER_BYTES;
    return used + (within_page - used) % PAGE_BYTES;
}

static optim_status allocate_block(struct heap *heap, const struct slot *slot, size_t bytes,
                                   struct block *block) {
    TRY(heap_allocate(heap, ON_DEVICE, bytes, block));
    heap_advise(heap, block, is_lazy(slot));
    return OPTIM_OK;
}

void *state_in(const struct block *block, const struct slot *slot, int buffer) {
    return (char *)block->memory + place(slot, buffer, 0, 1);
}

optim_status allocate_apart(struct heap *heap, struct slot *slot, int buffer, struct block *block) {
    TRY(allocate_block(heap, slot, place(slot, buffer, 0, 1) + state_bytes(slot, buffer), block));
    point_at_state(slot, buffer, state_in(block, slot, buffer));
    return OPTIM_OK;
}

/* What AMSGrad may free or replace lies apart. The rest shares a block, after the step counts. */
static optim_status allocate_blocks(struct heap *heap, struct slot *slot, struct record *record) {
    const bool narrow = slot->layout.moment2 == OPTIM_FORMAT_8BIT;
    size_t used = sizeof *slot->step + (size_t)row_step_bytes(slot);
    size_t starts[BUFFER_KINDS] = {0};
    for (int buffer = MOMENT1; buffer <= MASTER; buffer++) {
        if (!uses(slot->layout, buffer) || buffer == MOMENT2_MAX || (buffer == MOMENT2 && narrow))
            continue;
        starts[buffer] = place(slot, buffer, used, heap->device->alignment);
        used = starts[buffer] + state_bytes(slot, buffer);
    }
    TRY(allocate_block(heap, slot, used, &record->state));
    slot->step = record->state.memory;
    slot->row_steps = row_step_bytes(slot) ? slot->step + 1 : NULL;
    for (int buffer = MOMENT1; buffer <= MASTER; buffer++)
        if (starts[buffer])
            point_at_state(slot, buffer, (char *)record->state.memory + starts[buffer]);

    if (narrow)
        TRY(allocate_apart(heap, slot, MOMENT2, &record->narrow_moment2));
    return slot->layout.amsgrad ? allocate_apart(heap, slot, MOMENT2_MAX, &record->maximum)
                                : OPTIM_OK;
}

/* AMSGrad may replace an 8-bit moment2, which would leave gaps. */
static bool suits_pools(const struct heap *heap, const struct slot *slot) {
    bool suits = slot->count > 0 && slot->sparsity == OPTIM_DENSE &&
                 slot->layout.moment2 != OPTIM_FORMAT_8BIT;
    for (int buffer = MOMENT1; buffer <= MASTER; buffer++)
        suits = suits && pools_take(heap, state_bytes(slot, buffer));
    return suits;
}

static optim_status allocate_in_pool(struct heap *heap, struct slot *slot, struct record *record,
                                     int buffer) {
    void *memory = NULL;
    TRY(pool_allocate(heap, pool_of(buffer), state_bytes(slot, buffer), CACHE_LINE_BYTES,
                      &record->slabs[pool_of(buffer)], &memory));
    point_at_state(slot, buffer, memory);
    return OPTIM_OK;
}

static optim_status allocate_in_pools(struct heap *heap, struct slot *slot, struct record *record) {
    void *step = NULL;
    TRY(pool_allocate(heap, STEP_POOL, sizeof *slot->step, sizeof *slot->step,
                      &record->slabs[STEP_POOL], &step));
    slot->step = step;
    for (int buffer = MOMENT1; buffer <= MASTER; buffer++)
        if (uses(slot->layout, buffer))
            TRY(allocate_in_pool(heap, slot, record, buffer));
    return OPTIM_OK;
}

optim_status allocate_maximum(struct heap *heap, struct slot *slot, struct record *record) {
    return suits_pools(heap, slot) ? allocate_in_pool(heap, slot, record, MOMENT2_MAX)
                                   : allocate_apart(heap, slot, MOMENT2_MAX, &record->maximum);
}

void release_maximum(struct heap *heap, struct record *record) {
    heap_release(heap, ON_DEVICE, &record->maximum);
    pool_release(heap, &record->slabs[pool_of(MOMENT2_MAX)]);
}

optim_status allocate_state(struct heap *heap, struct slot *slot, struct record *record) {
    struct slot with_state = *slot;
    const optim_status status = suits_pools(heap, slot)
                                    ? allocate_in_pools(heap, &with_state, record)
                                    : allocate_blocks(heap, &with_state, record);
    if (status == OPTIM_OK)
        *slot = with_state;
    else
        release_state(heap, record);
    return status;
}

void release_state(struct heap *heap, struct record *record) {
    for (int pool = 0; pool < POOLS; pool++)
        pool_release(heap, &record->slabs[pool]);
    heap_release(heap, ON_DEVICE, &record->state);
    heap_release(heap, ON_DEVICE, &record->maximum);
    heap_release(heap, ON_DEVICE, &record->narrow_moment2);
    heap_release(heap, ON_DEVICE, &record->wide_moment2);
}

void take_state_back(struct heap *heap, struct slot *slot, struct record *record) {
    release_state(heap, record);
    for (int buffer = MOMENT1; buffer <= MASTER; buffer++)
        point_at_state(slot, buffer, NULL);
    slot->step = slot->row_steps = NULL;
}
