#include "gpu/schedule.cuh"

#include <string.h>

namespace gpu {

/* A span is as long as it can be while there are this many. A large GPU runs about a thousand
 * CTAs at once, so its last, partly empty wave is then a small part of the step. */
constexpr int64_t ENOUGH_SPANS = 16384;

static uint32_t span_for(int64_t elements) {
    int64_t span = SHORTEST_SPAN;
    while (span < LONGEST_SPAN && elements / (2 * span) >= ENOUGH_SPANS)
        span *= 2;
    return (uint32_t)span;
}

/* The kernel that a tensor takes, if none of these bits is set in its gradient's address. */
struct tensor_kernel {
    uint8_t variant;
    uint8_t misaligned_grad_bits;
};

static tensor_kernel kernel_for(const struct device_tensor &tensor) {
    const tensor_kernel general = {GENERAL_VARIANT, 0};
    const int variant = variant_of(tensor.layout);
    if (variant == GENERAL_VARIANT)
        return general;
    const int elements = pack_elements(tensor.layout);
    const auto misaligned_bits = [&](int buffer) {
        return (uintptr_t)bytes_of_elements(tensor.layout, buffer, elements) - 1;
    };
    for (int b = 0; b < BUFFER_KINDS; b++)
        if (uses(tensor.layout, b) &&
            reinterpret_cast<uintptr_t>(tensor.buffers.of[b]) & misaligned_bits(b))
            return general;
    return {(uint8_t)variant, (uint8_t)misaligned_bits(GRAD)};
}

optim_status reserve_schedule(struct engine *engine, schedule *plan) {
    const size_t tensors = (size_t)engine->tensor_count;
    plan->is_current = false;
    TRY(heap_grow(&engine->heap, tensors * sizeof(tensor_kernel), &plan->kernels));
    TRY(heap_grow(&engine->heap, tensors * sizeof(struct work_item), &plan->items));
    TRY(heap_grow(&engine->heap, tensors * sizeof(placement), &plan->placements));
    for (size_t id = 0; id < tensors; id++)
        as<tensor_kernel>(plan->kernels)[id] = kernel_for(engine->tensors[id]);
    return OPTIM_OK;
}

void release_schedule(struct heap *heap, schedule *plan) {
    heap_release(heap, ON_HOST, &plan->kernels);
    heap_release(heap, ON_HOST, &plan->items);
    heap_release(heap, ON_HOST, &plan->placements);
}

/* A counting sort by variant. */
static void place_items(const struct engine *engine, const struct work_list *work, schedule *plan) {
    int32_t next_place[GENERAL_VARIANT + 2] = {}, next_cta[GENERAL_VARIANT + 2] = {};
    const auto for_each_item = [&](auto visit) {
        for (int32_t index = 0; index < work->count; index++) {
            const struct work_item &item = work->items[index];
            const tensor_kernel kernel = as<tensor_kernel>(plan->kernels)[item.id];
            const bool is_aligned =
                (reinterpret_cast<uintptr_t>(item.grad) & kernel.misaligned_grad_bits) == 0;
            visit(index, is_aligned ? kernel.variant : (int)GENERAL_VARIANT,
                  (int32_t)divide_up(engine->tensors[item.id].count, plan->span_elements));
        }
    };
    for_each_item([&](int32_t /* index */, int variant, int32_t ctas) {
        next_place[variant + 1]++;
        next_cta[variant + 1] += ctas;
    });
    for (int variant = 0; variant <= GENERAL_VARIANT; variant++) {
        next_place[variant + 1] += next_place[variant];
        next_cta[variant + 1] += next_cta[variant];
    }
    memcpy(plan->first_ctas, next_cta, sizeof next_cta);
    for_each_item([&](int32_t index, int variant, int32_t ctas) {
        as<placement>(plan->placements)[next_place[variant]++] = {index, next_cta[variant]};
        next_cta[variant] += ctas;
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
        elements += engine->tensors[work->items[index].id].count;
    }
    plan->span_elements = span_for(elements);
    place_items(engine, work, plan);
    plan->item_count = work->count;
    plan->is_current = true;
    return OPTIM_OK;
}

} // namespace gpu
