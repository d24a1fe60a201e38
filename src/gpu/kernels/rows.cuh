/* The gradient of a row that a sparse item lists, once or many times.
 *
 * Repeats are summed in order, so only their loads and the row's columns can be shared out. A
 * thread sums a short row itself. The sums of the long ones are made once, after the sort. */
#ifndef GPU_KERNELS_ROWS_CUH
#define GPU_KERNELS_ROWS_CUH

#include "gpu/kernels/kernels.cuh"
#include "gpu/kernels/precisions.cuh"

namespace gpu {

struct sparse_arguments {
    step_arguments step;
    struct sparse_item item;
};

/* The entries that are passed over are sorted last, as one row beyond the tensor. */
LANEWISE bool leads_own_row(const struct sparse_item *item, int64_t entry) {
    return leads_row(item, entry) && item->sorted[entry].key < (uint64_t)item->row_count;
}

/* The repeats that make a row long. */
constexpr int LONG_ROW = 64;

/* For an entry that leads its row. */
LANEWISE bool leads_long_row(const struct sparse_item *item, int64_t entry) {
    return entry + LONG_ROW <= item->count &&
           item->sorted[entry + LONG_ROW - 1].key == item->sorted[entry].key;
}

/* Long rows start at least LONG_ROW entries apart, so each has a place without any counting. */
template <class Real>
LANEWISE Real *long_sums_of(const struct sparse_item *item, int64_t row_width, int64_t entry) {
    return reinterpret_cast<Real *>(item->scratch + 2 * item->count) + entry / LONG_ROW * row_width;
}

/* One column of entries first, first + stride and so on. Past `end` it gives -0, which changes no
 * sum, from a load that is in bounds, so that no branch comes between the loads. */
template <class Gradient, int COUNT>
LANEWISE void load_entries(const struct sparse_item *item, int64_t row_width, int64_t column,
                           int64_t first, int stride, int64_t end,
                           typename Gradient::scalar (&values)[COUNT]) {
    UNROLLED
    for (int64_t k = 0; k < COUNT; k++) {
        const int64_t place = (int64_t)item->sorted[lesser(first + k * stride, end - 1)].value;
        const auto value =
            Gradient::grad(Gradient::dtype, item->values, place * row_width + column);
        values[k] = first + k * stride < end ? value : -typename Gradient::scalar{};
    }
}

template <class Gradient>
LANEWISE auto sum_of_row(const struct sparse_item *item, int64_t row_width, int64_t entry,
                         int64_t column) {
    using real = typename Gradient::scalar;
    if (leads_long_row(item, entry))
        return long_sums_of<real>(item, row_width, entry)[column];
    const int64_t end = end_of_row(item, entry);
    real first[1], batch[4];
    load_entries<Gradient>(item, row_width, column, entry, 1, end, first);
    real sum = first[0];
    ROLLED
    for (entry++; entry < end; entry += sizeof batch / sizeof *batch) {
        load_entries<Gradient>(item, row_width, column, entry, 1, end, batch);
        UNROLLED
        for (const real value : batch)
            sum = Gradient::sum(sum, value);
    }
    return sum;
}

/* One column of the row that `entry` leads. */
template <class Precision>
LANEWISE auto merged_grad(const struct sparse_item *item, const struct device_tensor *tensor,
                          int64_t entry, int64_t column) {
    using real = typename Precision::scalar;
    const real sum = with_gradient(item->grad_dtype, [&](auto kind) -> real {
        if constexpr (std::is_base_of_v<Precision, decltype(kind)>)
            return sum_of_row<decltype(kind)>(item, tensor->row_width, entry, column);
        return 0;
    });
    return item->ranks > 1 ? Precision::mean(sum, item->ranks) : sum;
}

} // namespace gpu

#endif
