/* The kernels' arguments, and their launches. Each launch expects its device to be current. */
#ifndef GPU_KERNELS_CUH
#define GPU_KERNELS_CUH

#include "base/backend.h"
#include "gpu/vendor.cuh"

namespace gpu {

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
    struct decision *decision;
    struct step_settings settings;
    int32_t item_count;
    int32_t chunk_count;
};

optim_status load_patch_kernel();
optim_status load_update_kernel();

static inline optim_status load_kernels() {
    TRY(load_patch_kernel());
    return load_update_kernel();
}

optim_status launch_patch(const patch &changes, void *stream);
optim_status launch_update(const step_arguments &step, void *stream);

/* The item that a chunk of the step belongs to. */
static __device__ __forceinline__ int32_t item_of_chunk(const step_arguments &step, int32_t chunk) {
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
