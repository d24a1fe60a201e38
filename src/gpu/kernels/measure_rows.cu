/* The kernel that measures a sparse gradient, in the order of fused/norm.h. A CTA takes one
 * chunk, and a thread is one lane. */
#include "gpu/kernels/norm.cuh"
#include "gpu/kernels/rows.cuh"

namespace gpu {

template <class Precision>
LANEWISE chunk_totals sum_chunk_of_rows(const struct sparse_item *item,
                                        const struct device_tensor *tensor, double scale) {
    using real = typename Precision::scalar;
    const int64_t first = (int64_t)blockIdx.x * CHUNK_ELEMENTS;
    const int64_t end = lesser(item->count * tensor->row_width, first + CHUNK_ELEMENTS);
    double squares = 0;
    real largest = 0;
    ROLLED
    for (int64_t i = first + threadIdx.x; i < end; i += CTA_THREADS) {
        const int64_t entry = i / tensor->row_width;
        if (leads_own_row(item, entry))
            Precision::measure(
                merged_grad<Precision>(item, tensor, entry, i - entry * tensor->row_width),
                (real)scale, &squares, &largest);
    }
    return {cta_sum(squares), cta_largest((double)largest)};
}

static __global__ void __launch_bounds__(CTA_THREADS, 3)
    measure_rows_kernel(const __grid_constant__ sparse_arguments arguments) {
    const struct sparse_item *item = &arguments.item;
    const struct device_tensor *tensor = &arguments.step.tensors[item->slot];
    const bool is_f64 = item->grad_dtype == OPTIM_F64;
    const struct chunk_sum sum = measure_chunk(arguments.step, is_f64, [&](double scale) {
        return is_f64 ? sum_chunk_of_rows<f64::precision>(item, tensor, scale)
                      : sum_chunk_of_rows<f32::precision>(item, tensor, scale);
    });
    if (threadIdx.x == 0)
        arguments.step.chunk_sums[item->first_chunk + (int32_t)blockIdx.x] = sum;
}

optim_status load_sparse_measure_kernel() {
    return vendor::load(measure_rows_kernel);
}

optim_status launch_sparse_measure(const step_arguments &step, const struct sparse_item &item,
                                   const struct device_tensor &tensor, void *stream) {
    return vendor::launch(measure_rows_kernel, (int32_t)chunks_in(item.count * tensor.row_width),
                          CTA_THREADS, sparse_arguments{step, item}, stream);
}

} // namespace gpu
