/* The kernels that carry out a step's recorded decision on one sparse tensor. A thread takes one
 * element, and sums its repeats itself, in the order of the input. */
#include "gpu/kernels.cuh"
#include "gpu/precisions.cuh"

namespace gpu {

struct sparse_arguments {
    step_arguments step;
    struct sparse_item item;
};

SHARED int64_t elements_to_update(const struct sparse_item *item, const struct slot *slot) {
    return is_lazy(slot) ? item->count * slot->row_width : slot->count;
}

template <class Precision>
LANEWISE void zero_values(const struct sparse_item *item, const struct slot *slot) {
    for (int64_t i = first_of_thread(); i < item->count * slot->row_width; i += threads_in_grid())
        Precision::zero_grad(item->values, i, slot->layout);
}

/* `entry` leads the row, or is -1 if the row is not listed. */
template <class Precision>
LANEWISE void update_element(const struct sparse_item *item, const struct slot *slot, int64_t row,
                             int64_t column, int64_t entry,
                             const struct coefficients *coefficients) {
    const auto constants = Precision::prepare(coefficients);
    Precision::update_with(entry < 0 ? 0 : Precision::merged_grad(item, slot, entry, column),
                           &slot->buffers, row * slot->row_width + column, slot->layout,
                           &constants);
    if (entry < 0 || !coefficients->zeroes_grad)
        return;
    for (const int64_t end = end_of_row(item, entry); entry < end; entry++)
        Precision::zero_grad(values_of(item, slot, entry, column), 0, slot->layout);
}

template <class Precision>
LANEWISE void update_table(const step_arguments &step, const struct sparse_item *item,
                           const struct slot *slot) {
    const struct decision *decision = &step.control->decision;
    if (decision->skip_reasons) {
        if (decision->zero_grad)
            zero_values<Precision>(item, slot);
        return;
    }
    struct coefficients coefficients = {};
    int64_t coefficients_t = 0;
    for (int64_t i = first_of_thread(); i < elements_to_update(item, slot);
         i += threads_in_grid()) {
        int64_t row = i / slot->row_width;
        int64_t entry = row;
        const int64_t column = i - row * slot->row_width;
        if (is_lazy(slot)) {
            if (!leads_row(item, entry))
                continue;
            row = (int64_t)item->sorted[entry].key;
        } else {
            entry = first_entry_from(item, (uint64_t)row, 0, item->count);
            if (entry == item->count || item->sorted[entry].key != (uint64_t)row)
                entry = -1;
        }
        const int64_t t = next_step(slot->row_steps ? slot->row_steps[row] : *slot->step);
        if (t != coefficients_t)
            coefficients = coefficients_for(&step.configs[slot->group], slot->lr_scale, t, decision,
                                            slot->layout.weights == OPTIM_F64);
        coefficients_t = t;
        update_element<Precision>(item, slot, row, column, entry, &coefficients);
    }
}

static __global__ void __launch_bounds__(BLOCK_THREADS, 2)
    sparse_kernel(const __grid_constant__ sparse_arguments arguments) {
    const struct slot *slot = &arguments.step.slots[arguments.item.slot];
    if (slot->layout.weights == OPTIM_F64)
        update_table<f64::precision>(arguments.step, &arguments.item, slot);
    else
        update_table<f32::precision>(arguments.step, &arguments.item, slot);
}

/* A launch of its own, since any block of the update may read any of the counts. */
static __global__ void __launch_bounds__(BLOCK_THREADS)
    advance_kernel(const __grid_constant__ sparse_arguments arguments) {
    const struct sparse_item *item = &arguments.item;
    const struct slot *slot = &arguments.step.slots[item->slot];
    if (arguments.step.control->decision.skip_reasons)
        return;
    if (first_of_thread() == 0)
        *slot->step = next_step(*slot->step);
    for (int64_t entry = first_of_thread(); slot->row_steps && entry < item->count;
         entry += threads_in_grid()) {
        int64_t *row_step = &slot->row_steps[item->sorted[entry].key];
        if (leads_row(item, entry))
            *row_step = next_step(*row_step);
    }
}

optim_status load_sparse_kernels() {
    TRY(vendor::load(sparse_kernel));
    return vendor::load(advance_kernel);
}

optim_status launch_sparse_update(const step_arguments &step, const struct sparse_item &item,
                                  const struct slot &slot, void *stream) {
    const sparse_arguments arguments = {step, item};
    TRY(vendor::launch(sparse_kernel, blocks_for_elements(elements_to_update(&item, &slot)),
                       BLOCK_THREADS, arguments, stream));
    return vendor::launch(advance_kernel, blocks_for_elements(slot.row_steps ? item.count : 1),
                          BLOCK_THREADS, arguments, stream);
}

} // namespace gpu
