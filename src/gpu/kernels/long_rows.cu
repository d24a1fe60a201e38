/* The kernel that sums the rows that are listed very often, such as a padding token's. Each strip
 * of such a row's columns has a CTA, all of whose threads load for the few that can add. */
#include "gpu/kernels/rows.cuh"

namespace gpu {

constexpr int STRIP_COLUMNS = 16, STRIP_LOADERS = CTA_THREADS / STRIP_COLUMNS;
constexpr int STAGE_BYTES = 16384;

/* A CTA looks for long rows among CTA_THREADS entries, and takes one strip of each. */
constexpr int ROWS_IN_WINDOW = CTA_THREADS / LONG_ROW;

struct long_rows_arguments {
    struct sparse_item item;
    int64_t row_width;
};

SHARED int64_t strips_in(const long_rows_arguments &arguments) {
    return divide_up(arguments.row_width, STRIP_COLUMNS);
}

SHARED int64_t jobs_in(const long_rows_arguments &arguments) {
    return divide_up(arguments.item.count, CTA_THREADS) * strips_in(arguments);
}

/* The next stage is on its way from memory while this one is added up. */
template <class Gradient>
LANEWISE void sum_strip(const long_rows_arguments &arguments, int64_t entry, int64_t strip,
                        char *stage) {
    using real = typename Gradient::scalar;
    constexpr int LOADS = STAGE_BYTES / sizeof(real) / CTA_THREADS;
    constexpr int STAGE_ENTRIES = LOADS * STRIP_LOADERS;
    const struct sparse_item *item = &arguments.item;
    const int thread = (int)threadIdx.x, loader = thread / STRIP_COLUMNS;
    const int64_t width = arguments.row_width, end = end_of_row(item, entry);
    const int64_t column = strip * STRIP_COLUMNS + thread % STRIP_COLUMNS;
    const auto load = [&](int64_t first, real(&values)[LOADS]) {
        load_entries<Gradient>(item, width, lesser(column, width - 1), first + loader,
                               STRIP_LOADERS, end, values);
    };

    real sum = -real{}, loaded[LOADS];
    load(entry, loaded);
    ROLLED
    for (int64_t first = entry; first < end; first += STAGE_ENTRIES) {
        UNROLLED
        for (int k = 0; k < LOADS; k++)
            write_at(stage, k * CTA_THREADS + thread, loaded[k]);
        __syncthreads();
        if (first + STAGE_ENTRIES < end)
            load(first + STAGE_ENTRIES, loaded);
        for (int k = 0; loader == 0 && k < STAGE_ENTRIES; k++)
            sum = Gradient::sum(sum, read_at<real>(stage, k * STRIP_COLUMNS + thread));
        __syncthreads();
    }
    if (loader == 0 && column < width)
        long_sums_of<real>(item, width, entry)[column] = sum;
}

static __global__ void __launch_bounds__(CTA_THREADS, 2)
    long_rows_kernel(const __grid_constant__ long_rows_arguments arguments) {
    __shared__ double stage[STAGE_BYTES / sizeof(double)];
    __shared__ int64_t leaders[ROWS_IN_WINDOW];
    const struct sparse_item *item = &arguments.item;
    for (int64_t job = blockIdx.x; job < jobs_in(arguments); job += gridDim.x) {
        const int64_t entry = job / strips_in(arguments) * CTA_THREADS + threadIdx.x;
        if (threadIdx.x < ROWS_IN_WINDOW)
            leaders[threadIdx.x] = -1;
        __syncthreads();
        if (leads_long_row(item, entry) && leads_own_row(item, entry))
            leaders[threadIdx.x / LONG_ROW] = entry;
        __syncthreads();
        ROLLED
        for (const int64_t leader : leaders)
            if (leader >= 0)
                with_gradient(item->grad_dtype, [&](auto kind) {
                    sum_strip<decltype(kind)>(arguments, leader, job % strips_in(arguments),
                                              reinterpret_cast<char *>(stage));
                });
        __syncthreads();
    }
}

optim_status load_long_rows_kernel() {
    return vendor::load(long_rows_kernel);
}

size_t long_sums_bytes(int64_t listed, const struct device_tensor *tensor) {
    return (size_t)(listed * tensor->row_width / LONG_ROW *
                    dtype_bytes(working_dtype(tensor->layout)));
}

optim_status launch_long_rows(const struct sparse_item &item, const struct device_tensor &tensor,
                              void *stream) {
    const long_rows_arguments arguments = {item, tensor.row_width};
    if (item.count < LONG_ROW)
        return OPTIM_OK;
    return vendor::launch(long_rows_kernel, (int32_t)lesser(jobs_in(arguments), INT32_MAX),
                          CTA_THREADS, arguments, stream);
}

} // namespace gpu
