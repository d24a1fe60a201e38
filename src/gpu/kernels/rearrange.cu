/* The kernel that moves state to the rows of a resized tensor. */
#include "gpu/kernels/kernels.cuh"
#include "gpu/kernels/precisions.cuh"

namespace gpu {

template <class Unit> LANEWISE void gather_units(const struct gather &gather) {
    const int64_t width = gather.row_bytes / (int64_t)sizeof(Unit);
    for (int64_t i = first_of_thread(); i < gather.rows * width; i += threads_in_grid())
        if (const int64_t source = source_of(&gather, i / width); source >= 0)
            write_at(gather.to, i, read_at<Unit>(gather.from, source * width + i % width));
}

/* A thread takes an element. */
LANEWISE void gather_moments(const struct gather &gather) {
    const int64_t width = gather.row_width, count = gather.rows * width;
    const f32::noise noise = f32::no_noise();
    for (int64_t i = first_of_thread(); i - i % vendor::WARP_LANES < count;
         i += threads_in_grid()) {
        const int64_t source = i < count ? source_of(&gather, i / width) : -1;
        f32::values x = {};
        if (source >= 0)
            x = f32::load_moments(&gather.old_moments, source * width + i % width, gather.layout);
        f32::store_moments(&gather.new_moments, i, i < count, gather.layout, &x, &noise, 1);
    }
}

/* Without the 1, ptxas spills. */
static __global__ void __launch_bounds__(CTA_THREADS, 1)
    gather_kernel(const __grid_constant__ struct gather gather) {
    const uintptr_t offsets = reinterpret_cast<uintptr_t>(gather.to) |
                              reinterpret_cast<uintptr_t>(gather.from) |
                              (uintptr_t)gather.row_bytes;
    if (!gather.to)
        gather_moments(gather);
    else if (offsets % sizeof(uint32_t) == 0)
        gather_units<uint32_t>(gather);
    else
        gather_units<uint8_t>(gather);
}

optim_status load_rearranging_kernels() {
    return vendor::load(gather_kernel);
}

optim_status launch_gather(const struct gather &gather, void *stream) {
    return vendor::launch(gather_kernel, ctas_for_elements(units_to_gather(&gather)), CTA_THREADS,
                          gather, stream);
}

} // namespace gpu
