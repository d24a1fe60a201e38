#include "gpu/kernels/ema.cuh"

#include "gpu/kernels/batch.cuh"
#include "gpu/kernels/rows.cuh"
#include "gpu/kernels/task.cuh"

namespace gpu {

LANEWISE void move_element(const struct device_tensor *tensor, int64_t i, double share) {
    if (tensor->layout.weights == OPTIM_F64)
        f64::move_ema_lanes(&tensor->buffers, i, tensor->layout, share);
    else
        f32::move_ema_lanes(&tensor->buffers, i, tensor->layout, (float)share);
}

struct catch_up_arguments {
    step_arguments step;
    struct sparse_item item; /* with nothing sorted, it stands for all rows in order */
};

/* A warp takes a row, so that all its threads have read the stamp before one replaces it. */
static __global__ void __launch_bounds__(CTA_THREADS, 2)
    catch_up_kernel(const __grid_constant__ catch_up_arguments arguments) {
    const struct sparse_item *item = &arguments.item;
    const struct device_tensor *tensor = &arguments.step.tensors[item->slot];
    if (arguments.step.control->decision.skip_reasons ||
        is_skipped_alone(arguments.step, item->slot))
        return;
    const int lane = (int)(threadIdx.x % vendor::WARP_LANES);
    const double new_stamp = stamp_after_step(tensor, arguments.step.configs);
    for (int64_t entry = first_of_thread() / vendor::WARP_LANES; entry < item->count;
         entry += threads_in_grid() / vendor::WARP_LANES) {
        if (item->sorted && !leads_own_row(item, entry))
            continue;
        const int64_t row = item->sorted ? (int64_t)item->sorted[entry].key : entry;
        const double share = share_since(tensor->ema_stamps[row], *tensor->ema_clock);
        for (int64_t column = lane; column < tensor->row_width; column += vendor::WARP_LANES)
            move_element(tensor, row * tensor->row_width + column, share);
        __syncwarp();
        if (lane == 0)
            tensor->ema_stamps[row] = new_stamp;
    }
}

optim_status launch_catching_up(const struct backend_view *view, const struct work_list *work,
                                const step_arguments &step) {
    for (int32_t i = 0; view->has_stamps && i < items_in(work); i++) {
        const struct device_tensor *tensor = &view->tensors[slot_of_item(work, i)];
        if (!has_stamps(tensor) || (i < work->count && work->slices[i].first > 0))
            continue;
        struct sparse_item item = {};
        item.slot = slot_of_item(work, i);
        item.count = row_count_of(tensor);
        if (i >= work->count)
            item = work->sparse[i - work->count];
        TRY(vendor::launch(catch_up_kernel, ctas_for_elements(item.count * vendor::WARP_LANES),
                           CTA_THREADS, catch_up_arguments{step, item}, view->device->stream));
    }
    return OPTIM_OK;
}

struct idle_job {
    int32_t slot, ctas;
};

struct idle_arguments {
    step_arguments step;
    bool if_skipped_alone;
};

static __global__ void __launch_bounds__(CTA_THREADS, 2)
    idle_kernel(const __grid_constant__ batch<idle_job, idle_arguments> all) {
    int64_t cta = 0;
    const idle_job job = job_of_cta(all, &cta);
    const step_arguments &step = all.common.step;
    const struct device_tensor *tensor = &step.tensors[job.slot];
    if (step.control->decision.skip_reasons ||
        (all.common.if_skipped_alone && !is_skipped_alone(step, job.slot)))
        return;
    if (has_stamps(tensor)) {
        if (threadIdx.x == 0)
            *tensor->ema_clock = stamp_after_step(tensor, step.configs);
        return;
    }
    const double share = 1 - step.configs[tensor->group].ema_decay;
    for (int64_t i = cta * CTA_THREADS + threadIdx.x; i < tensor->count;
         i += (int64_t)job.ctas * CTA_THREADS)
        move_element(tensor, i, share);
}

static __global__ void started_kernel(const __grid_constant__ step_arguments step) {
    if (!step.control->decision.skip_reasons)
        step.control->starts_ema = 0;
}

optim_status launch_idle_averages(const struct backend_view *view, const struct idle_tensors &idle,
                                  const step_arguments &step) {
    /* An overflow is rare, and until there is one every further CTA only costs time. */
    constexpr int64_t MOST_CTAS_IF_SKIPPED = 8;
    void *stream = view->device->stream;
    idle_job jobs[IDLE_AT_ONCE];
    for (int32_t i = 0; i < idle.count; i++) {
        const struct device_tensor *tensor = &view->tensors[idle.slots[i]];
        const int32_t ctas = ctas_for_elements(has_stamps(tensor) ? 1 : tensor->count);
        jobs[i] = {idle.slots[i],
                   idle.if_skipped_alone ? (int32_t)lesser(ctas, MOST_CTAS_IF_SKIPPED) : ctas};
    }
    const auto ctas_for = [](const idle_job &job) { return job.ctas; };
    TRY(launch_batches(idle_kernel, idle_arguments{step, idle.if_skipped_alone}, jobs, idle.count,
                       ctas_for, stream));
    return idle.all_have_started ? vendor::launch(started_kernel, 1, 1, step, stream) : OPTIM_OK;
}

struct copy_arguments {
    struct device_tensor tensor;
    bool to_weights;
};

static __global__ void __launch_bounds__(CTA_THREADS, 2)
    copy_ema_kernel(const __grid_constant__ copy_arguments arguments) {
    const struct device_tensor *tensor = &arguments.tensor;
    const struct buffers *at = &tensor->buffers;
    const struct layout layout = tensor->layout;
    for (int64_t i = first_of_thread(); i < tensor->count; i += threads_in_grid()) {
        if (!arguments.to_weights) {
            f32::store_reals(at->of[EMA], i, f32::load_weights(at, i, layout));
            continue;
        }
        const double share =
            has_stamps(tensor)
                ? share_since(tensor->ema_stamps[i / tensor->row_width], *tensor->ema_clock)
                : 0;
        if (layout.weights == OPTIM_F64) {
            const double average = f64::next_ema(at, i, layout, share);
            f64::store_reals(at->of[WEIGHTS], i, average == 0 ? 0 : average);
        } else {
            const float average = f32::next_ema(at, i, layout, (float)share);
            f32::store_as(layout.weights, at->of[WEIGHTS], i, average == 0 ? 0 : average);
        }
    }
}

optim_status launch_ema_copy(const struct device_tensor &tensor, bool to_weights, void *stream) {
    return vendor::launch(copy_ema_kernel, ctas_for_elements(tensor.count), CTA_THREADS,
                          copy_arguments{tensor, to_weights}, stream);
}

optim_status load_ema_kernels() {
    TRY(vendor::load(catch_up_kernel));
    TRY(vendor::load(idle_kernel));
    TRY(vendor::load(started_kernel));
    return vendor::load(copy_ema_kernel);
}

} // namespace gpu
