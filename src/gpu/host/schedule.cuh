/* How a work list's slices are shared out among the update's kernels and their CTAs. */
#ifndef GPU_HOST_SCHEDULE_CUH
#define GPU_HOST_SCHEDULE_CUH

#include "gpu/kernels/kernels.cuh"

namespace gpu {

/* The tables of a device_list. Each has a row for each slice. */
enum list_table { GRADS, SLICES, PLACEMENTS, LIST_TABLES };
constexpr size_t ROW_BYTES[LIST_TABLES] = {sizeof(void *), sizeof(struct slice), sizeof(placement)};

/* A slice's category is its kernel, unless its state is in pinned host memory and is staged. */
enum { STAGED = GENERAL_KERNEL + 1, CATEGORIES };

/* With less state, queueing its copies would take longer than they do, so the kernel reaches across
 * the link for it. */
constexpr int64_t LEAST_STAGED_BYTES = 1 << 20;

/* A kernel that reaches across for a sum holds up the backward pass. */
constexpr int64_t LEAST_STAGED_SUM_BYTES = 1 << 18;

static inline int64_t state_bytes_of(struct layout layout, int64_t elements) {
    int64_t bytes = 0;
    for (int b = FIRST_STATE; b < BUFFER_KINDS; b++)
        bytes += bytes_of_elements(layout, b, elements);
    return bytes;
}

static inline bool is_worth_staging(struct layout layout, int64_t elements) {
    return state_bytes_of(layout, elements) >= LEAST_STAGED_BYTES;
}

/* The kernel for these buffers, of which the gradient is one. */
int kernel_for(struct layout layout, const struct buffers &buffers);

/* Zeroed, it is empty. All of it is on the host. */
struct schedule {
    struct allocation kernels; /* for each tensor */
    struct allocation tables[LIST_TABLES];
    int32_t slice_count;
    int32_t first_staged; /* among the placements; the rest are staged too */
    bool is_current;
    bool may_stage; /* some tensor has been worth it */
    uint32_t span_elements;
    int32_t first_ctas[GENERAL_KERNEL + 2]; /* of each kernel, and then the total */
};

/* Makes room for any list of the view's tensors as they are now. */
optim_status reserve_schedule(struct backend_view *view, const struct changed_tensors *changed,
                              schedule *scheduled);
void release_schedule(struct heap *heap, schedule *scheduled);

/* Whether the tensor's sum of gradients is pinned, and worth staging. */
bool stages_sum(const schedule &scheduled, int32_t slot);

/* For the same list as last time, it only compares the two. */
optim_status update_schedule(const struct backend_view *view, const struct work_list *work,
                             schedule *scheduled);

} // namespace gpu

#endif
