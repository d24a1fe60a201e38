/* The kernel that adds up each tensor's own chunks, once they have been measured. A CTA takes one
 * tensor. */
#include "gpu/kernels/norm.cuh"

namespace gpu {

struct measured_tensor {
    int32_t slot, first_chunk, chunk_count;
};

struct each_arguments {
    step_arguments step;
    measured_tensor sparse; /* with no chunks, the CTAs take the slices instead */
};

static __global__ void __launch_bounds__(CTA_THREADS, 2)
    add_up_each_kernel(const __grid_constant__ each_arguments arguments) {
    const step_arguments &step = arguments.step;
    measured_tensor mine = arguments.sparse;
    if (mine.chunk_count == 0) {
        const struct slice &slice = step.list.slices[blockIdx.x];
        mine = {slice.slot, slice.first_chunk, (int32_t)chunks_in(slice.count)};
    }
    add_up<4>(step, step.chunk_sums + mine.first_chunk, mine.chunk_count, false,
              measurement_of(&step.tensors[mine.slot], &step.tensor_scratch[mine.slot]));
}

optim_status load_measure_each_kernel() {
    return vendor::load(add_up_each_kernel);
}

optim_status launch_measure_slices(const step_arguments &step, void *stream) {
    if (step.slice_count == 0)
        return OPTIM_OK;
    return vendor::launch(add_up_each_kernel, step.slice_count, CTA_THREADS,
                          each_arguments{step, {}}, stream);
}

optim_status launch_measure_item(const step_arguments &step, const struct sparse_item &item,
                                 const struct device_tensor &tensor, void *stream) {
    const measured_tensor sparse = {item.slot, item.first_chunk,
                                    (int32_t)chunks_in(item.count * tensor.row_width)};
    return vendor::launch(add_up_each_kernel, 1, CTA_THREADS, each_arguments{step, sparse}, stream);
}

} // namespace gpu
