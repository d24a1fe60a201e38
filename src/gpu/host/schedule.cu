#include "gpu/host/schedule.cuh"

#include <string.h>

#include "gpu/host/device.cuh"

namespace gpu {

/* A large GPU runs about a thousand CTAs at once. Each starts with three dependent loads, so it
 * gets two rounds of the narrowest layout as soon as that leaves two waves. It gets more once the
 * last, partly empty wave is a small part of the step. */
constexpr int64_t TWO_WAVES = 2048, MANY_WAVES = 16384;

static uint32_t span_for(int64_t elements) {
    if (elements / LONGEST_SPAN >= MANY_WAVES)
        return LONGEST_SPAN;
    return elements / SHORTEST_SPAN >= 2 * TWO_WAVES ? 2 * SHORTEST_SPAN : SHORTEST_SPAN;
}

int kernel_for(struct layout layout, const struct buffers &buffers) {
    int variant = variant_of(layout);
    bool suits_packs = variant != GENERAL_VARIANT;
    if (!suits_packs && layout.grad != OPTIM_F16)
        variant = variant_of(with_grad_dtype(layout, layout.weights));
    if (variant == GENERAL_VARIANT)
        return GENERAL_KERNEL;
    for (int b = 0; b < BUFFER_KINDS; b++)
        suits_packs &= !uses(layout, b) || is_aligned(buffers.of[b], part_bytes(layout, b));
    return suits_packs ? variant : FIRST_ANYWHERE + variant;
}

/* The kernel that a tensor takes if its gradient is aligned. */
struct tensor_kernel {
    uint8_t kernel;
    uint8_t grad_alignment;
    bool is_pinned; /* all of its state is, and is worth staging */
    bool has_pinned_sum;
};

/* A slice starts a block, so its buffers are as well aligned as its tensor's. */
static int category_of(const struct backend_view *view, const schedule &scheduled,
                       const struct slice &slice) {
    const struct device_tensor &tensor = view->tensors[slice.slot];
    const tensor_kernel usual = as<tensor_kernel>(scheduled.kernels)[slice.slot];
    if (usual.is_pinned && is_worth_staging(tensor.layout, slice.count))
        return STAGED;
    if (slice.grad_dtype == tensor.layout.grad && is_aligned(slice.grad, usual.grad_alignment))
        return usual.kernel;
    return kernel_for(with_grad_dtype(tensor.layout, slice.grad_dtype),
                      buffers_of_slice(&tensor, &slice));
}

/* A copy from memory that is not pinned would make the host wait. */
static optim_status find_pinned(const struct device *device, const struct device_tensor &tensor,
                                bool *is_pinned) {
    *is_pinned = tensor.step && is_worth_staging(tensor.layout, tensor.count);
    for (int b = FIRST_STATE; *is_pinned && b < BUFFER_KINDS; b++) {
        vendor::location found = {vendor::memory_kind::PINNED, 0};
        if (uses(tensor.layout, b))
            TRY(locate(device, tensor.buffers.of[b], &found));
        *is_pinned = found.kind == vendor::memory_kind::PINNED;
    }
    return OPTIM_OK;
}

static optim_status find_pinned_sum(const struct device *device, const struct device_tensor &tensor,
                                    bool *is_pinned) {
    vendor::location found = {vendor::memory_kind::DEVICE, 0};
    if (tensor.grad_sum &&
        bytes_of_sum(sum_dtype_of(&tensor), tensor.count) >= LEAST_STAGED_SUM_BYTES)
        TRY(locate(device, tensor.grad_sum, &found));
    *is_pinned = found.kind == vendor::memory_kind::PINNED;
    return OPTIM_OK;
}

bool stages_sum(const schedule &scheduled, int32_t slot) {
    return as<tensor_kernel>(scheduled.kernels)[slot].has_pinned_sum;
}

optim_status reserve_schedule(struct backend_view *view, const struct changed_tensors *changed,
                              schedule *scheduled) {
    const size_t tensors = (size_t)view->tensor_count;
    scheduled->is_current = false;
    TRY(heap_grow(&view->heap, tensors * sizeof(tensor_kernel), &scheduled->kernels));
    for (int table = 0; table < LIST_TABLES; table++)
        TRY(heap_grow(&view->heap, tensors * ROW_BYTES[table], &scheduled->tables[table]));
    for (int32_t i = 0; i < (changed ? changed->count : view->tensor_count); i++) {
        const int32_t slot = changed ? changed->slots[i] : i;
        tensor_kernel &kernel = as<tensor_kernel>(scheduled->kernels)[slot];
        const struct device_tensor &tensor = view->tensors[slot];
        kernel.kernel = (uint8_t)kernel_for(tensor.layout, tensor.buffers);
        kernel.grad_alignment = (uint8_t)part_bytes(tensor.layout, GRAD);
        TRY(find_pinned(view->device, tensor, &kernel.is_pinned));
        TRY(find_pinned_sum(view->device, tensor, &kernel.has_pinned_sum));
        scheduled->may_stage = scheduled->may_stage || kernel.is_pinned || kernel.has_pinned_sum;
    }
    return OPTIM_OK;
}

void release_schedule(struct heap *heap, schedule *scheduled) {
    heap_release(heap, ON_HOST, &scheduled->kernels);
    for (struct allocation &table : scheduled->tables)
        heap_release(heap, ON_HOST, &table);
}

/* A counting sort by category. A staged slice gets its CTAs piece by piece, and has none here. */
static void place_slices(const struct backend_view *view, const struct work_list *work,
                         schedule *scheduled) {
    int32_t next_place[CATEGORIES + 1] = {}, next_cta[CATEGORIES + 1] = {};
    const auto for_each_slice = [&](auto visit) {
        for (int32_t index = 0; index < work->count; index++) {
            const int category = category_of(view, *scheduled, work->slices[index]);
            const int64_t elements = category == STAGED ? 0 : work->slices[index].count;
            visit(index, category, (int32_t)divide_up(elements, scheduled->span_elements));
        }
    };
    for_each_slice([&](int32_t /* index */, int category, int32_t ctas) {
        next_place[category + 1]++;
        next_cta[category + 1] += ctas;
    });
    for (int category = 0; category < CATEGORIES; category++) {
        next_place[category + 1] += next_place[category];
        next_cta[category + 1] += next_cta[category];
    }
    memcpy(scheduled->first_ctas, next_cta, sizeof scheduled->first_ctas);
    scheduled->first_staged = next_place[STAGED];
    for_each_slice([&](int32_t index, int category, int32_t ctas) {
        as<placement>(scheduled->tables[PLACEMENTS])[next_place[category]++] = {index,
                                                                                next_cta[category]};
        next_cta[category] += ctas;
    });
}

/* Returns whether the tables held that slice already. */
static bool enter_slice(schedule *scheduled, int32_t index, struct slice slice) {
    void *&grad = as<void *>(scheduled->tables[GRADS])[index];
    struct slice &rest = as<struct slice>(scheduled->tables[SLICES])[index];
    const bool same_grad = grad == slice.grad;
    grad = slice.grad;
    slice.grad = nullptr;
    const bool same_rest = same_bytes(&rest, &slice, sizeof slice);
    rest = slice;
    return same_grad && same_rest;
}

optim_status update_schedule(const struct backend_view *view, const struct work_list *work,
                             schedule *scheduled) {
    if (work->chunk_count > INT32_MAX / (CHUNK_ELEMENTS / LONGEST_SPAN))
        return FAIL(OPTIM_ERROR_INVALID, "the gradients of one GPU step hold over 2^43 elements");
    bool is_same = scheduled->is_current && scheduled->slice_count == work->count;
    int64_t elements = 0;
    for (int32_t index = 0; index < work->count; index++) {
        is_same = enter_slice(scheduled, index, work->slices[index]) && is_same;
        elements += work->slices[index].count;
    }
    if (is_same)
        return OPTIM_OK;
    scheduled->span_elements = span_for(elements);
    place_slices(view, work, scheduled);
    scheduled->slice_count = work->count;
    scheduled->is_current = true;
    return OPTIM_OK;
}

} // namespace gpu
