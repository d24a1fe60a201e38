/* The kernels' arguments, and their launches. Each launch expects its device to be current. */
#ifndef GPU_KERNELS_CUH
#define GPU_KERNELS_CUH

#include "base/backend.h"
#include "gpu/vendor.cuh"

namespace gpu {

/* Whether the fast way for a layout takes more than 80 registers. */
SHARED bool is_heavy(struct layout layout) {
    return needs_noise(layout) || layout.grad != layout.weights ||
           (layout.weights == OPTIM_BF16 && layout.master == OPTIM_MASTER_F32);
}

constexpr int BLOCK_THREADS = 256;

/* Changes to tables on the device, carried as kernel arguments. They are thus ordered with the
 * steps around them, and need no host buffer that would have to outlive the call. Each entry is an
 * address, a count, and that many words to write there. */
struct patch {
    static constexpr int CAPACITY = vendor::MOST_ARGUMENT_BYTES / sizeof(uint64_t) - 1;
    static constexpr int HEADER_WORDS = 2;
    int64_t used;
    uint64_t words[CAPACITY];
};

/* A plan as the device sees it. */
struct step_arguments {
    const optim_config *configs;
    const struct slot *slots;
    const struct work_item *items;
    unsigned *arrivals; /* for each slot, the blocks that have read its step count; 0 at rest */
    struct control *control;
    struct chunk_sum *chunk_sums;
    optim_measurement *measurement; /* may be NULL */
    struct step_settings settings;
    int32_t item_count;
    int32_t chunk_count;
    int32_t measured_chunk_count;
    bool has_rows; /* and so control->bad_indices is current */
};

optim_status load_patch_kernel();
optim_status load_update_kernel();
optim_status load_measure_kernel();
optim_status load_sort_kernels();
optim_status load_sparse_kernels();
optim_status load_finish_kernel();

static inline optim_status load_kernels() {
    TRY(load_patch_kernel());
    TRY(load_update_kernel());
    TRY(load_measure_kernel());
    TRY(load_sort_kernels());
    TRY(load_sparse_kernels());
    return load_finish_kernel();
}

optim_status launch_patch(const patch &changes, void *stream);

/* Sets item->sorted. */
optim_status launch_sort(struct sparse_item *item, int64_t row_count, unsigned *bad_indices,
                         void *stream);

/* The sparse items come first, since the dense launch also adds up every chunk's sum. */
optim_status launch_sparse_measure(const step_arguments &step, const struct sparse_item &item,
                                   const struct slot &slot, void *stream);
optim_status launch_measure(const step_arguments &step, bool add, void *stream);

/* The dense launch comes first, since it also records the decision. */
optim_status launch_update(const step_arguments &step, bool has_heavy_layout, void *stream);
optim_status launch_sparse_update(const step_arguments &step, const struct sparse_item &item,
                                  const struct slot &slot, void *stream);

optim_status launch_finish(struct control *control, const struct scaling_policy &policy,
                           void *stream);

/* An empty list still needs a block, to add up or to decide. */
static inline int32_t blocks_for_chunks(const step_arguments &step) {
    return step.chunk_count > 0 ? step.chunk_count : 1;
}

/* For a kernel that strides over its elements: enough blocks to fill any device several times. */
static inline int32_t blocks_for_elements(int64_t count) {
    return count > 0 ? (int32_t)lesser(divide_up(count, BLOCK_THREADS), 4096) : 1;
}

LANEWISE int64_t first_of_thread() {
    return (int64_t)blockIdx.x * BLOCK_THREADS + threadIdx.x;
}

LANEWISE int64_t threads_in_grid() {
    return (int64_t)gridDim.x * BLOCK_THREADS;
}

/* The item that a chunk of the step belongs to. */
LANEWISE int32_t item_of_chunk(const step_arguments &step, int32_t chunk) {
    int32_t low = 0;
    for (int32_t high = step.item_count; high - low > 1;) {
        const int32_t middle = low + (high - low) / 2;
        if (step.items[middle].first_chunk <= chunk)
            low = middle;
        else
            high = middle;
    }
    return low;
}

} // namespace gpu

#endif
