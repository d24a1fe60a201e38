/* The two kernels that carry out a step's recorded decision on one sparse tensor. The first works
 * out the coefficients, and in the second a thread takes one element. */
#include "gpu/kernels/rows.cuh"
#include "gpu/kernels/task.cuh"

namespace gpu {

struct table_arguments {
    step_arguments step;
    struct sparse_item item;
    struct coefficients *coefficients; /* for the tensor's t */
};

/* With those of set_rounding, these are the coefficients that depend on t. */
struct row_coefficients {
    double step_size, eps;
};

/* One for each entry, in the half of the scratch that the sort has left free. */
LANEWISE row_coefficients *row_coefficients_of(const struct sparse_item *item) {
    static_assert(sizeof(row_coefficients) == sizeof(struct keyed), "they take an entry's place");
    return reinterpret_cast<row_coefficients *>(spare_half(item));
}

/* A thread for each entry if rows have their own t, and one more for the tensor's. */
SHARED int64_t counts_to_advance(const struct sparse_item *item,
                                 const struct device_tensor *tensor) {
    return (tensor->row_steps ? item->count : 0) + 1;
}

/* Without the 1, ptxas may spill to fit more CTAs, which so little work does not need. */
static __global__ void __launch_bounds__(CTA_THREADS, 1)
    prepare_rows_kernel(const __grid_constant__ table_arguments arguments) {
    const struct sparse_item *item = &arguments.item;
    const struct device_tensor *tensor = &arguments.step.tensors[item->slot];
    const struct decision *decision = &arguments.step.control->decision;
    const int64_t last = counts_to_advance(item, tensor) - 1;
    if (decision->skip_reasons)
        return;
    for (int64_t entry = first_of_thread(); entry <= last; entry += threads_in_grid()) {
        if (entry == last) {
            const struct decision own = decide_for_tensor(arguments.step, item->slot, *decision);
            if (!own.skip_reasons)
                *arguments.coefficients = next_coefficients(arguments.step, tensor, true, &own);
        } else if (leads_own_row(item, entry) && !is_skipped_alone(arguments.step, item->slot)) {
            int64_t *t = &tensor->row_steps[item->sorted[entry].key];
            *t = next_step(*t);
            const struct coefficients own =
                coefficients_for(arguments.step.configs, tensor, *t, decision);
            row_coefficients_of(item)[entry] = {own.step_size, own.eps};
        }
    }
}

SHARED int64_t elements_to_update(const struct sparse_item *item,
                                  const struct device_tensor *tensor) {
    return visits_all_rows(tensor) ? tensor->count : item->count * tensor->row_width;
}

struct listed_row {
    int64_t row;   /* -1 if there is nothing to update */
    int64_t entry; /* that leads the row; -1 if it is not listed */
};

/* `index` counts rows if all are visited, and otherwise entries. */
LANEWISE listed_row row_at(const struct sparse_item *item, const struct device_tensor *tensor,
                           int64_t index) {
    if (!visits_all_rows(tensor))
        return {leads_own_row(item, index) ? (int64_t)item->sorted[index].key : -1, index};
    const int64_t entry = first_entry_from(item, (uint64_t)index, 0, item->count);
    return {index, entry < item->count && item->sorted[entry].key == (uint64_t)index ? entry : -1};
}

template <class Precision>
LANEWISE void update_table(const table_arguments &arguments, const struct device_tensor *tensor) {
    using real = typename Precision::scalar;
    const struct sparse_item *item = &arguments.item;
    const int64_t count = elements_to_update(item, tensor);
    auto rule = Precision::prepare(arguments.coefficients);
    for (int64_t i = first_of_thread(); i - i % vendor::WARP_LANES < count;
         i += threads_in_grid()) {
        const int64_t index = i / tensor->row_width, column = i - index * tensor->row_width;
        listed_row at = i < count ? row_at(item, tensor, index) : listed_row{-1, -1};
        if (at.row >= 0 && at.entry < 0 && is_lazy(tensor)) {
            Precision::move_ema(&tensor->buffers, i, tensor->layout, &rule);
            at.row = -1;
        }
        real g = 0;
        if (at.row >= 0 && at.entry >= 0)
            g = merged_grad<Precision>(item, tensor, at.entry, column);
        if (at.row >= 0 && tensor->row_steps) {
            struct coefficients own = *arguments.coefficients;
            own.step_size = row_coefficients_of(item)[at.entry].step_size;
            own.eps = row_coefficients_of(item)[at.entry].eps;
            set_rounding(&own, &arguments.step.configs[tensor->group], tensor,
                         tensor->row_steps[at.row]);
            rule = Precision::prepare(&own);
        }
        Precision::update_with(g, &tensor->buffers, at.row * tensor->row_width + column,
                               at.row >= 0, tensor->layout, &rule);
    }
}

static __global__ void __launch_bounds__(CTA_THREADS, 2)
    update_rows_kernel(const __grid_constant__ table_arguments arguments) {
    const struct device_tensor *tensor = &arguments.step.tensors[arguments.item.slot];
    if (arguments.step.control->decision.skip_reasons ||
        is_skipped_alone(arguments.step, arguments.item.slot))
        return;
    if (tensor->layout.weights == OPTIM_F64)
        update_table<f64::precision>(arguments, tensor);
    else
        update_table<f32::precision>(arguments, tensor);
}

optim_status load_sparse_kernels() {
    TRY(vendor::load(prepare_rows_kernel));
    return vendor::load(update_rows_kernel);
}

optim_status launch_sparse_update(const step_arguments &step, const struct sparse_item &item,
                                  const struct device_tensor &tensor, task *own_task,
                                  void *stream) {
    const table_arguments arguments = {step, item, &own_task->coefficients};
    TRY(vendor::launch(prepare_rows_kernel, ctas_for_elements(counts_to_advance(&item, &tensor)),
                       CTA_THREADS, arguments, stream));
    TRY(vendor::launch(update_rows_kernel, ctas_for_elements(elements_to_update(&item, &tensor)),
                       CTA_THREADS, arguments, stream));
    const int64_t bytes = item.count * tensor.row_width * dtype_bytes(item.grad_dtype);
    if (!step.settings.zero_grad || bytes == 0)
        return OPTIM_OK;
    return vendor::queue_zero(item.values, (size_t)bytes, stream);
}

} // namespace gpu
