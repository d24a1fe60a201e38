/* The kernels that move state between steps: to the rows of a resized tensor, and between weights
 * and their ema. */
#include "gpu/kernels.cuh"
#include "gpu/precisions.cuh"

namespace gpu {

template <class Unit> LANEWISE void gather_units(const struct gather &gather) {
    const int64_t width = gather.row_bytes / (int64_t)sizeof(Unit);
    for (int64_t i = first_of_thread(); i < gather.rows * width; i += threads_in_grid())
        if (const int64_t source = source_of(&gather, i / width); source >= 0)
            write_at(gather.to, i, read_at<Unit>(gather.from, source * width + i % width));
}

/* Without the 1, ptxas spills. */
static __global__ void __launch_bounds__(CTA_THREADS, 1)
    gather_kernel(const __grid_constant__ struct gather gather) {
    const uintptr_t offsets = reinterpret_cast<uintptr_t>(gather.to) |
                              reinterpret_cast<uintptr_t>(gather.from) |
                              (uintptr_t)gather.row_bytes;
    if (gather.to_bases)
        for (int64_t i = first_of_thread(); i < blocks_to_gather(&gather); i += threads_in_grid())
            gather_block(&gather, i);
    else if (offsets % sizeof(uint32_t) == 0)
        gather_units<uint32_t>(gather);
    else
        gather_units<uint8_t>(gather);
}

struct ema_arguments {
    struct buffers buffers;
    int64_t count;
    struct layout layout;
    bool to_weights;
};

static __global__ void __launch_bounds__(CTA_THREADS)
    copy_ema_kernel(const __grid_constant__ ema_arguments arguments) {
    const struct buffers &at = arguments.buffers;
    for (int64_t i = first_of_thread(); i < arguments.count; i += threads_in_grid()) {
        if (arguments.to_weights)
            f32::store_as(arguments.layout.weights, at.of[WEIGHTS], i,
                          f32::load_reals(at.of[EMA], i));
        else
            f32::store_reals(at.of[EMA], i, f32::load_weights(&at, i, arguments.layout));
    }
}

optim_status load_rearranging_kernels() {
    TRY(vendor::load(gather_kernel));
    return vendor::load(copy_ema_kernel);
}

optim_status launch_gather(const struct gather &gather, void *stream) {
    const int64_t threads =
        gather.to_bases ? blocks_to_gather(&gather) : gather.rows * gather.row_bytes;
    return vendor::launch(gather_kernel, ctas_for_elements(threads), CTA_THREADS, gather, stream);
}

optim_status launch_ema_copy(const struct device_tensor &tensor, bool to_weights, void *stream) {
    return vendor::launch(copy_ema_kernel, ctas_for_elements(tensor.count), CTA_THREADS,
                          ema_arguments{tensor.buffers, tensor.count, tensor.layout, to_weights},
                          stream);
}

} // namespace gpu
