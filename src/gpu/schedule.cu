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

static tensor_kernel kernel_for(struct layout layout, const struct buffers &buffers) {
    const tensor_kernel general = {GENERAL_VARIANT, 0};
    const int variant = variant_of(layout);
    if (variant == GENERAL_VARIANT)
        return general;
    const int elements = pack_elements(layout);
    const auto misaligned_bits = [&](int buffer) {
        return (uintptr_t)bytes_of_elements(layout, buffer, elements) - 1;
    };
    for (int b = 0; b < BUFFER_KINDS; b++)
        if (uses(layout, b) && reinterpret_cast<uintptr_t>(buffers.of[b]) & misaligned_bits(b))
            return general;
    return {(uint8_t)variant, (uint8_t)misaligned_bits(GRAD)};
}

/* A slice starts a block, so its buffers are as well aligned as its tensor's. */
static int variant_for(const struct engine *engine, const schedule &plan,
                       const struct slice &slice) {
    const struct device_tensor &tensor = engine->tensors[slice.slot];
    const tensor_kernel kernel = slice.staging || slice.grad_dtype != tensor.layout.grad
                                     ? kernel_for(with_grad_dtype(tensor.layout, slice.grad_dtype),
                                                  buffers_of_slice(&tensor, &slice))
                                     : as<tensor_kernel>(plan.kernels)[slice.slot];
    const bool is_aligned =
        (reinterpret_cast<uintptr_t>(slice.grad) & kernel.misaligned_grad_bits) == 0;
    return is_aligned ? kernel.variant : (int)GENERAL_VARIANT;
}

optim_status reserve_schedule(struct engine *engine, const struct changed_rows *changed,
                              schedule *plan) {
    const size_t tensors = (size_t)engine->tensor_count;
    plan->is_current = false;
    TRY(heap_grow(&engine->heap, tensors * sizeof(tensor_kernel), &plan->kernels));
    for (int table = 0; table < LIST_TABLES; table++)
        TRY(heap_grow(&engine->heap, tensors * ROW_BYTES[table], &plan->tables[table]));
    for (int32_t i = 0; i < (changed ? changed->count : engine->tensor_count); i++) {
        const int32_t slot = changed ? changed->slots[i] : i;
        as<tensor_kernel>(plan->kernels)[slot] =
            kernel_for(engine->tensors[slot].layout, engine->tensors[slot].buffers);
    }
    return OPTIM_OK;
}

void release_schedule(struct heap *heap, schedule *plan) {
    heap_release(heap, ON_HOST, &plan->kernels);
    for (struct allocation &table : plan->tables)
        heap_release(heap, ON_HOST, &table);
}

/* A counting sort by variant. */
static void place_slices(const struct engine *engine, const struct work_list *work,
                         schedule *plan) {
    int32_t next_place[GENERAL_VARIANT + 2] = {}, next_cta[GENERAL_VARIANT + 2] = {};
    const auto for_each_slice = [&](auto visit) {
        for (int32_t index = 0; index < work->count; index++)
            visit(index, variant_for(engine, *plan, work->slices[index]),
                  (int32_t)divide_up(work->slices[index].count, plan->span_elements));
    };
    for_each_slice([&](int32_t /* index */, int variant, int32_t ctas) {
        next_place[variant + 1]++;
        next_cta[variant + 1] += ctas;
    });
    for (int variant = 0; variant <= GENERAL_VARIANT; variant++) {
        next_place[variant + 1] += next_place[variant];
        next_cta[variant + 1] += next_cta[variant];
    }
    memcpy(plan->first_ctas, next_cta, sizeof next_cta);
    for_each_slice([&](int32_t index, int variant, int32_t ctas) {
        as<placement>(plan->tables[PLACEMENTS])[next_place[variant]++] = {index, next_cta[variant]};
        next_cta[variant] += ctas;
    });
}

/* Returns whether the tables held that slice already. */
static bool enter_slice(schedule *plan, int32_t index, struct slice slice) {
    void *&grad = as<void *>(plan->tables[GRADS])[index];
    struct slice &rest = as<struct slice>(plan->tables[SLICES])[index];
    const bool same_grad = grad == slice.grad;
    grad = slice.grad;
    slice.grad = nullptr;
    const bool same_rest = same_bytes(&rest, &slice, sizeof slice);
    rest = slice;
    return same_grad && same_rest;
}

optim_status update_schedule(const struct engine *engine, const struct work_list *work,
                             schedule *plan) {
    if (work->chunk_count > INT32_MAX / (CHUNK_ELEMENTS / LONGEST_SPAN))
        return FAIL(OPTIM_ERROR_INVALID, "the gradients of one GPU step hold over 2^43 elements");
    bool is_same = plan->is_current && plan->slice_count == work->count;
    int64_t elements = 0;
    for (int32_t index = 0; index < work->count; index++) {
        is_same = enter_slice(plan, index, work->slices[index]) && is_same;
        elements += work->slices[index].count;
    }
    if (is_same)
        return OPTIM_OK;
    plan->span_elements = span_for(elements);
    place_slices(engine, work, plan);
    plan->slice_count = work->count;
    plan->is_current = true;
    return OPTIM_OK;
}

} // namespace gpu
