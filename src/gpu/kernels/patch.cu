/* The kernel that writes changes into the device's tables. */
#include "gpu/kernels/kernels.cuh"

namespace gpu {

static __global__ void __launch_bounds__(CTA_THREADS)
    patch_kernel(const __grid_constant__ patch changes) {
    for (int64_t entry = 0; entry < changes.used;) {
        uint64_t *to = reinterpret_cast<uint64_t *>(changes.words[entry]);
        const int64_t count = (int64_t)changes.words[entry + 1];
        entry += patch::HEADER_WORDS;
        for (int64_t i = threadIdx.x; i < count; i += CTA_THREADS)
            to[i] = changes.words[entry + i];
        entry += count;
    }
}

optim_status load_patch_kernel() {
    return vendor::load(patch_kernel);
}

optim_status launch_patch(const patch &changes, void *stream) {
    return vendor::launch(patch_kernel, 1, CTA_THREADS, changes, stream);
}

} // namespace gpu
