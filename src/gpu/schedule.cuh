/* How a work list's slices are shared out among the update's kernels and their CTAs. */
#ifndef GPU_SCHEDULE_CUH
#define GPU_SCHEDULE_CUH

#include "gpu/kernels.cuh"

namespace gpu {

/* The tables of a device_list. Each has a row for each slice. */
enum list_table { GRADS, SLICES, PLACEMENTS, LIST_TABLES };
constexpr size_t ROW_BYTES[LIST_TABLES] = {sizeof(void *), sizeof(struct slice), sizeof(placement)};

/* Zeroed, it is empty. All of it is on the host. */
struct schedule {
    struct allocation kernels; /* for each tensor */
    struct allocation tables[LIST_TABLES];
    int32_t slice_count;
    bool is_current;
    uint32_t span_elements;
    int32_t first_ctas[GENERAL_VARIANT + 2]; /* of each variant, and then the total */
};

/* Makes room for any list of the engine's tensors as they are now. */
optim_status reserve_schedule(struct engine *engine, const struct changed_rows *changed,
                              schedule *plan);
void release_schedule(struct heap *heap, schedule *plan);

/* For the same list as last time, it only compares the two. */
optim_status update_schedule(const struct engine *engine, const struct work_list *work,
                             schedule *plan);

} // namespace gpu

#endif
