/* The kernel that measures gradients, in the order of fused/norm.h. A block takes one chunk, and a
 * thread is one lane, so its loads are narrow but a warp's are contiguous. */
#include <string.h>

#include "gpu/kernels.cuh"
#include "gpu/precisions.cuh"

namespace gpu {

static_assert(BLOCK_THREADS == NORM_LANES, "a thread is a lane of the norm");

struct measure_arguments {
    step_arguments step;
    struct sparse_item sparse;
    bool is_sparse;
    bool add;
};

/* Folds the block's values in halves, and gives every thread the result. */
template <class Combine> LANEWISE double folded(double value, Combine combine) {
    constexpr int WARPS = BLOCK_THREADS / vendor::WARP_LANES;
    __shared__ double lanes[BLOCK_THREADS];
    __shared__ double result;
    lanes[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x < vendor::WARP_LANES) {
        double column[WARPS];
        UNROLLED
        for (unsigned warp = 0; warp < WARPS; warp++)
            column[warp] = lanes[warp * vendor::WARP_LANES + threadIdx.x];
        UNROLLED
        for (int half = WARPS / 2; half > 0; half /= 2) {
            UNROLLED
            for (int warp = 0; warp < half; warp++)
                column[warp] = combine(column[warp], column[warp + half]);
        }
        value = column[0];
        for (int half = vendor::WARP_LANES / 2; half > 0; half /= 2)
            value = combine(value, vendor::from_partner_lane(value, half));
        if (threadIdx.x == 0)
            result = value;
    }
    __syncthreads();
    return result;
}

LANEWISE double block_sum(double value) {
    return folded(value, [](double a, double b) { return a + b; });
}

LANEWISE double block_largest(double value) {
    return folded(value, [](double a, double b) { return a > b ? a : b; });
}

struct lane_sum {
    double squares, largest;
};

/* `element(i)` gives the chunk's element i. BATCH loads are under way at once. */
template <class Precision, int BATCH, class Element>
LANEWISE lane_sum sum_lane(int count, double scale, Element element) {
    using real = typename Precision::scalar;
    double squares = 0;
    real largest = 0;
    ROLLED
    for (int first = (int)threadIdx.x; first < count; first += BATCH * BLOCK_THREADS) {
        real batch[BATCH];
        UNROLLED
        for (int k = 0; k < BATCH; k++)
            batch[k] = first + k * BLOCK_THREADS < count ? element(first + k * BLOCK_THREADS) : 0;
        UNROLLED
        for (int k = 0; k < BATCH; k++)
            Precision::measure(batch[k], (real)scale, &squares, &largest);
    }
    return {squares, (double)largest};
}

template <class Precision, int DTYPE>
LANEWISE lane_sum sum_dense(const char *grad, int count, double scale) {
    return sum_lane<Precision, 16>(
        count, scale, [=](int i) { return Precision::grad(grad, i, layout_of_grad(DTYPE)); });
}

template <class Precision>
LANEWISE lane_sum sum_sparse(const struct sparse_item &item, const struct slot *slot, int64_t first,
                             int count, double scale) {
    return sum_lane<Precision, 1>(count, scale, [&](int i) {
        const int64_t entry = (first + i) / slot->row_width;
        return leads_row(&item, entry)
                   ? Precision::merged_grad(&item, slot, entry, (first + i) % slot->row_width)
                   : 0;
    });
}

/* `lane(scale)` gives this thread's lane. */
template <class Lane>
LANEWISE void measure_chunk(const step_arguments &step, int32_t chunk, bool is_f64, Lane lane) {
    lane_sum sum = {};
    double largest = 0;
    double scale = 1;
    ROLLED
    for (int pass = 0; pass < 2; pass++) {
        sum = lane(scale);
        largest = block_largest(sum.largest);
        scale = scale_for(range_for(largest, is_f64));
        if (scale == 1)
            break;
    }
    const double squares = block_sum(sum.squares);
    if (threadIdx.x == 0)
        step.chunk_sums[chunk] =
            chunk_sum_of(squares, largest, unscaling_factor(&step.settings), is_f64);
}

LANEWISE void measure_dense(const step_arguments &step, int32_t chunk) {
    const struct work_item item = step.items[item_of_chunk(step, chunk)];
    const struct slot *slot = &step.slots[item.slot];
    const int64_t first = (int64_t)(chunk - item.first_chunk) * CHUNK_ELEMENTS;
    const int count = (int)lesser(slot->count - first, CHUNK_ELEMENTS);
    const int dtype = slot->layout.grad;
    const char *grad = static_cast<const char *>(item.grad) + first * dtype_bytes(dtype);
    measure_chunk(step, chunk, dtype == OPTIM_F64, [=](double scale) {
        if (dtype == OPTIM_F32)
            return sum_dense<f32::precision, OPTIM_F32>(grad, count, scale);
        if (dtype == OPTIM_BF16)
            return sum_dense<f32::precision, OPTIM_BF16>(grad, count, scale);
        if (dtype == OPTIM_F16)
            return sum_dense<f32::precision, OPTIM_F16>(grad, count, scale);
        return sum_dense<f64::precision, OPTIM_F64>(grad, count, scale);
    });
}

LANEWISE void measure_sparse(const step_arguments &step, const struct sparse_item &item,
                             int32_t chunk) {
    const struct slot *slot = &step.slots[item.slot];
    const int64_t first = (int64_t)chunk * CHUNK_ELEMENTS;
    const int count = (int)lesser(item.count * slot->row_width - first, CHUNK_ELEMENTS);
    const bool is_f64 = slot->layout.grad == OPTIM_F64;
    measure_chunk(step, item.first_chunk + chunk, is_f64, [&](double scale) {
        return is_f64 ? sum_sparse<f64::precision>(item, slot, first, count, scale)
                      : sum_sparse<f32::precision>(item, slot, first, count, scale);
    });
}

/* True in the one block that gets here after all others, whose sums it can then see. */
LANEWISE bool arrives_last(unsigned *arrivals) {
    __shared__ bool last;
    if (threadIdx.x == 0) {
        __threadfence();
        last = atomicInc(arrivals, gridDim.x - 1) == gridDim.x - 1;
        __threadfence();
    }
    __syncthreads();
    return last;
}

LANEWISE void add_up(const step_arguments &step, bool add) {
    double totals[SUM_KINDS] = {};
    for (int64_t chunk = threadIdx.x; chunk < step.measured_chunk_count; chunk += BLOCK_THREADS) {
        static_assert(sizeof(struct chunk_sum) == sizeof(vendor::word), "a sum is one word");
        const vendor::word word = vendor::load_word(&step.chunk_sums[chunk]);
        struct chunk_sum sum;
        memcpy(&sum, &word, sizeof sum);
        UNROLLED
        for (int kind = 0; kind < SUM_KINDS; kind++)
            totals[kind] += part_of_total(sum, kind);
    }
    UNROLLED
    for (int kind = 0; kind < SUM_KINDS; kind++)
        totals[kind] = block_sum(totals[kind]);
    if (threadIdx.x != 0)
        return;
    if (!add)
        *step.measurement = {};
    add_totals(step.measurement, totals, unscaling_factor(&step.settings));
    if (step.has_rows)
        step.measurement->bad_indices += step.control->bad_indices;
}

static __global__ void __launch_bounds__(BLOCK_THREADS, 3)
    measure_kernel(const __grid_constant__ measure_arguments arguments) {
    const step_arguments &step = arguments.step;
    const int32_t chunk = (int32_t)blockIdx.x;
    if (arguments.is_sparse) {
        measure_sparse(step, arguments.sparse, chunk);
        return;
    }
    if (chunk < step.chunk_count)
        measure_dense(step, chunk);
    if (arrives_last(&step.control->arrivals))
        add_up(step, arguments.add);
}

optim_status load_measure_kernel() {
    return vendor::load(measure_kernel);
}

optim_status launch_sparse_measure(const step_arguments &step, const struct sparse_item &item,
                                   const struct slot &slot, void *stream) {
    return vendor::launch(measure_kernel, (int32_t)chunks_in(item.count * slot.row_width),
                          BLOCK_THREADS, measure_arguments{step, item, true, false}, stream);
}

optim_status launch_measure(const step_arguments &step, bool add, void *stream) {
    return vendor::launch(measure_kernel, blocks_for_chunks(step), BLOCK_THREADS,
                          measure_arguments{step, {}, false, add}, stream);
}

} // namespace gpu
