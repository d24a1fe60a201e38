#include "gpu/schedule.cuh"

#include <string.h>

namespace gpu {

/* A span is as long as it can be while there are this many. A large GPU runs about a thousand
 * blocks at once, so its last, partly empty wave is then a small part of the step. */
constexpr int64_t ENOUGH_SPANS = 16384;

static uint32_t span_for(int64_t elements) {
    int64_t span = SHORTEST_SPAN;
    while (span < LONGEST_SPAN && elements / (2 * span) >= ENOUGH_SPANS)
        span *= 2;
    return (uint32_t)span;
}

/* The kernel that a slot takes, if none of these bits is set in its gradient's address. */
struct slot_kernel {
    uint8_t variant;
    uint8_t misaligned_grad_bits;
};

static slot_kernel kernel_for(const struct slot &slot) {
    const slot_kernel general = {GENERAL_VARIANT, 0};
    const int variant = variant_of(slot.layout);
    if (variant == GENERAL_VARIANT)
        return general;
    const int elements = pack_elements(slot.layout);
    const auto misaligned_bits = [&](int buffer) {
        return (uintptr_t)bytes_of_elements(slot.layout, buffer, elements) - 1;
    };
    for (int b = 0; b < BUFFER_KINDS; b++)
        if (uses(slot.layout, b) &&
            reinterpret_cast<uintptr_t>(slot.buffers.of[b]) & misaligned_bits(b))
            return general;
    return {(uint8_t)variant, (uint8_t)misaligned_bits(GRAD)};
}

optim_status reserve_schedule(struct engine *engine, schedule *plan) {
    const size_t slots = (size_t)engine->slot_count;
    plan->is_current = false;
    TRY(heap_grow(&engine->heap, slots * sizeof(slot_kernel), &plan->kernels));
    TRY(heap_grow(&engine->heap, slots * sizeof(struct work_item), &plan->items));
    TRY(heap_grow(&engine->heap, slots * sizeof(placement), &plan->placements));
    for (size_t id = 0; id < slots; id++)
        as<slot_kernel>(plan->kernels)[id] = kernel_for(engine->slots[id]);
    return OPTIM_OK;
}

void release_schedule(struct heap *heap, schedule *plan) {
    heap_release(heap, ON_HOST, &plan->kernels);
    heap_release(heap, ON_HOST, &plan->items);
    heap_release(heap, ON_HOST, &plan->placements);
}

/* A counting sort by variant. */
static void place_items(const struct engine *engine, const struct work_list *work, schedule *plan) {
    int32_t next_place[GENERAL_VARIANT + 2] = {}, next_block[GENERAL_VARIANT + 2] = {};
    const auto for_each_item = [&](auto visit) {
        for (int32_t index = 0; index < work->count; index++) {
            const struct work_item &item = work->items[index];
            const slot_kernel kernel = as<slot_kernel>(plan->kernels)[item.slot];
            const bool is_aligned =
                (reinterpret_cast<uintptr_t>(item.grad) & kernel.misaligned_grad_bits) == 0;
            visit(index, is_aligned ? kernel.variant : (int)GENERAL_VARIANT,
                  (int32_t)divide_up(engine->slots[item.slot].count, plan->span_elements));
        }
    };
    for_each_item([&](int32_t /* index */, int variant, int32_t blocks) {
        next_place[variant + 1]++;
        next_block[variant + 1] += blocks;
    });
    for (int variant = 0; variant <= GENERAL_VARIANT; variant++) {
        next_place[variant + 1] += next_place[variant];
        next_block[variant + 1] += next_block[variant];
    }
    memcpy(plan->first_blocks, next_block, sizeof next_block);
    for_each_item([&](int32_t index, int variant, int32_t blocks) {
        as<placement>(plan->placements)[next_place[variant]++] = {index, next_block[variant]};
        next_block[variant] += blocks;
    });
}

optim_status update_schedule(const struct engine *engine, const struct work_list *work,
                             schedule *plan) {
    const size_t bytes = (size_t)work->count * sizeof(struct work_item);
    if (plan->is_current && plan->item_count == work->count &&
        same_bytes(plan->items.memory, work->items, bytes))
        return OPTIM_OK;
    if (work->chunk_count > INT32_MAX / (CHUNK_ELEMENTS / LONGEST_SPAN))
        return FAIL(OPTIM_ERROR_INVALID, "the gradients of one GPU step hold over 2^43 elements");
    int64_t elements = 0;
    for (int32_t index = 0; index < work->count; index++) {
        as<struct work_item>(plan->items)[index] = work->items[index];
        elements += engine->slots[work->items[index].slot].count;
    }
    plan->span_elements = span_for(elements);
    place_items(engine, work, plan);
    plan->item_count = work->count;
    plan->is_current = true;
    return OPTIM_OK;
}

} // namespace gpu
