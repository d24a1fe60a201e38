/* An optimizer's tables on the GPU, and the steps that run from them. */
#include "gpu/host/device.cuh"
#include "gpu/host/lists.cuh"
#include "gpu/host/sharding.cuh"
#include "gpu/host/staging.cuh"
#include "gpu/kernels/ema.cuh"
#include "gpu/kernels/task.cuh"

namespace gpu {

/* Zeroed, it is empty. */
struct tables {
    mirror configs, tensors;
    schedule dense;
    staging offloaded;
    lists all_lists;
    device_list list;        /* of the call in progress */
    struct allocation tasks; /* on the device, and written afresh by every step */
};

static tables *tables_of(const struct backend_view *view) {
    return as<tables>(view->backend_state);
}

/* `send(changes, t)` names the rows. */
template <class Send> static optim_status send_rows(struct backend_view *view, Send send) {
    tables *t = tables_of(view);
    const optim_status status = on_device(view->device, [&] {
        sender changes(view->device->stream);
        TRY(send(changes, t));
        return changes.flush();
    });
    if (status != OPTIM_OK)
        t->configs.known = t->tensors.known = 0;
    return status;
}

static optim_status publish(struct backend_view *view, struct range configs, struct range tensors) {
    return send_rows(view, [&](sender &changes, tables *t) {
        TRY(changes.send(&t->configs, view->configs, (size_t)configs.first, (size_t)configs.end));
        return changes.send(&t->tensors, view->tensors, (size_t)tensors.first, (size_t)tensors.end);
    });
}

static optim_status publish_value(const struct device *device, double *to, double value) {
    patch change = {patch::HEADER_WORDS + 1, {reinterpret_cast<uintptr_t>(to), 1}};
    memcpy(&change.words[patch::HEADER_WORDS], &value, sizeof value);
    return on_device(device, [&] { return launch_patch(change, device->stream); });
}

/* A mirror that has grown has lost all its rows. */
static optim_status publish_changes(struct backend_view *view,
                                    const struct changed_tensors &changed) {
    return send_rows(view, [&](sender &changes, tables *t) {
        TRY(changes.send(&t->configs, view->configs,
                         t->configs.known ? (size_t)changed.first_group : 0,
                         (size_t)view->config_count));
        if (t->tensors.known == 0)
            return changes.send(&t->tensors, view->tensors, 0, (size_t)view->tensor_count);
        for (const int32_t *slot = changed.slots; slot < changed.slots + changed.count; slot++)
            TRY(changes.send(&t->tensors, view->tensors, (size_t)*slot, (size_t)*slot + 1));
        return OPTIM_OK;
    });
}

static optim_status reserve(struct backend_view *view, const struct changed_tensors *changed) {
    struct heap *heap = &view->heap;
    const size_t tensors = (size_t)view->tensor_count;
    TRY(heap_grow(heap, sizeof(tables), &view->backend_state));
    tables *t = tables_of(view);
    TRY(reserve_schedule(view, changed, &t->dense));
    if (t->dense.may_stage)
        TRY(reserve_staging(view, &t->offloaded));
    TRY(heap_reserve_on_device(heap, tensors * sizeof(task), &t->tasks));
    TRY(reserve_mirror(heap, &t->configs, (size_t)view->config_count * sizeof(optim_config)));
    TRY(reserve_mirror(heap, &t->tensors, tensors * sizeof(struct device_tensor)));
    TRY(reserve_lists(heap, tensors, &t->all_lists));
    return changed ? publish_changes(view, *changed) : OPTIM_OK;
}

static void forget(struct backend_view *view) {
    struct heap *heap = &view->heap;
    tables *t = tables_of(view);
    if (!t)
        return;
    release_mirror(heap, &t->configs);
    release_mirror(heap, &t->tensors);
    release_schedule(heap, &t->dense);
    release_staging(view, &t->offloaded);
    release_lists(heap, &t->all_lists);
    heap_release(heap, ON_DEVICE, &t->tasks);
    heap_release(heap, ON_HOST, &view->backend_state);
}

/* Runs `launches(stream, capturing)`, which queues part of a step, and notes if that goes into a
 * graph. */
template <class Launches> static optim_status queue(struct backend_view *view, Launches launches) {
    return on_device(view->device, [&] {
        bool capturing = false;
        TRY(vendor::is_capturing(view->device->stream, &capturing));
        if (!view->in_graph)
            forget_graphs(&tables_of(view)->all_lists);
        view->in_graph = view->in_graph || capturing;
        return launches(view->device->stream, capturing);
    });
}

static step_arguments arguments_for(const struct backend_view *view, const struct work_list *work,
                                    const optim_measurement *measurement) {
    const tables *t = tables_of(view);
    step_arguments step = {};
    step.configs = as<optim_config>(t->configs.on_device);
    step.tensors = as<struct device_tensor>(t->tensors.on_device);
    step.list = t->list;
    step.tasks = as<task>(t->tasks);
    step.task_of_cta = as<int32_t>(view->chunk_scratch);
    step.control = control_of(view);
    step.chunk_sums = as<struct chunk_sum>(view->chunk_scratch);
    step.measurement = const_cast<optim_measurement *>(measurement);
    step.tensor_scratch = work->measures_each ? as<tensor_scratch>(view->tensor_scratch) : nullptr;
    step.settings = work->settings;
    step.checked_groups = checked_groups(view);
    step.slice_count = work->count;
    step.cta_count = t->dense.first_ctas[GENERAL_KERNEL + 1];
    step.chunk_count = work->chunk_count;
    step.measured_chunk_count = work->measured_chunk_count;
    step.has_rows = work->sparse_count > 0;
    return step;
}

static optim_status begin(struct backend_view *view, struct work_list *work,
                          int32_t * /* bad_slot */) {
    return queue(view, [&](void *stream, bool capturing) {
        tables *t = tables_of(view);
        unsigned *bad_indices = &control_of(view)->bad_indices;
        TRY(update_schedule(view, work, &t->dense));
        TRY(send_list(t->dense, capturing, stream, &t->all_lists, &t->list));
        if (work->sparse_count > 0)
            TRY(vendor::queue_zero(bad_indices, sizeof *bad_indices, stream));
        for (int32_t i = 0; i < work->sparse_count; i++) {
            const struct device_tensor &tensor = view->tensors[work->sparse[i].slot];
            TRY(launch_sort(&work->sparse[i], bad_indices, stream));
            TRY(launch_long_rows(work->sparse[i], tensor, stream));
        }
        return OPTIM_OK;
    });
}

static optim_status measure(struct backend_view *view, const struct work_list *work, bool add,
                            optim_measurement *measurement) {
    return queue(view, [&](void *stream, bool /* capturing */) {
        const step_arguments step = arguments_for(view, work, measurement);
        for (int32_t i = 0; i < work->sparse_count; i++)
            TRY(launch_sparse_measure(step, work->sparse[i], view->tensors[work->sparse[i].slot],
                                      stream));
        TRY(launch_measure(step, add, stream));
        if (!work->measures_each)
            return OPTIM_OK;
        for (int32_t i = 0; i < work->sparse_count; i++)
            TRY(launch_measure_item(step, work->sparse[i], view->tensors[work->sparse[i].slot],
                                    stream));
        return launch_measure_slices(step, stream);
    });
}

static optim_status launch_updates(const step_arguments &step, const schedule &dense,
                                   bool start_early, void *stream) {
    for (int kernel = 0; kernel <= GENERAL_KERNEL; kernel++) {
        const int32_t first = dense.first_ctas[kernel], ctas = dense.first_ctas[kernel + 1] - first;
        if (ctas > 0)
            TRY(launch_update(kernel,
                              {step.tasks, step.task_of_cta, first, dense.span_elements, {}}, ctas,
                              start_early, stream));
    }
    return OPTIM_OK;
}

static optim_status apply(struct backend_view *view, const struct work_list *work,
                          const optim_measurement *measurement) {
    return queue(view, [&](void *stream, bool capturing) {
        const step_arguments step = arguments_for(view, work, measurement);
        const tables *t = tables_of(view);
        const bool stages = t->dense.first_staged < t->dense.slice_count;
        TRY(launch_prepare(step, stream));
        TRY(launch_catching_up(view, work, step));
        if (stages)
            TRY(open_staging(view, t->offloaded));
        /* Drivers before 12.3 cannot capture an early start. */
        TRY(launch_updates(step, t->dense, view->device->can_start_early && !capturing, stream));
        for (int32_t i = 0; i < work->sparse_count; i++)
            TRY(launch_sparse_update(step, work->sparse[i], view->tensors[work->sparse[i].slot],
                                     &step.tasks[work->count + i], stream));
        return stages ? update_staged(view, work, t->dense, step.tasks, t->offloaded) : OPTIM_OK;
    });
}

static optim_status move_emas(struct backend_view *view, const struct work_list *work,
                              const struct idle_tensors *idle) {
    return queue(view, [&](void * /* stream */, bool /* capturing */) {
        return launch_idle_averages(view, *idle, arguments_for(view, work, nullptr));
    });
}

static optim_status finish(struct backend_view *view, const struct scaling_policy *policy) {
    return queue(view, [&](void *stream, bool /* capturing */) {
        return launch_finish(control_of(view), *policy, stream);
    });
}

static optim_status accumulate(struct backend_view *view, const struct work_list *work) {
    return on_device(view->device, [&] {
        constexpr int32_t AT_ONCE = 48; /* one launch */
        tables *t = tables_of(view);
        pass_job direct[AT_ONCE];
        int32_t count = 0;
        for (const struct slice *slice = work->slices; slice < work->slices + work->count;
             slice++) {
            const struct device_tensor &tensor = view->tensors[slice->slot];
            const pass_job job = {addition_of(&tensor, slice, work->settings.zero_grad),
                                  tensor.step, tensor.float_step, view->configs[tensor.group].seed,
                                  slice->pass};
            if (stages_sum(t->dense, slice->slot))
                TRY(add_staged(view, job, &t->offloaded));
            else
                direct[count++] = job;
            if (count == AT_ONCE)
                TRY(launch_passes(direct, count, view->device->stream));
            count %= AT_ONCE;
        }
        return launch_passes(direct, count, view->device->stream);
    });
}

static optim_status join_additions(const struct backend_view *view) {
    tables *t = tables_of(view);
    return t ? on_device(view->device, [&] { return join_staged_sums(view, &t->offloaded); })
             : OPTIM_OK;
}

static optim_status gather_rows(const struct device *device, const struct gather *gather) {
    return complete(device, [&] { return launch_gather(*gather, device->stream); });
}

static optim_status copy_ema(const struct device *device, const struct device_tensor *tensor,
                             bool to_weights) {
    return complete(device, [&] { return launch_ema_copy(*tensor, to_weights, device->stream); });
}

static int32_t thread_limit(const struct device * /* device */) {
    return 0;
}

static optim_status summarize(const struct backend_view *view, const struct work_list *work,
                              const optim_measurement *given, struct summary own,
                              struct summary *summaries, int32_t rank, int32_t ranks) {
    const step_arguments step = work ? arguments_for(view, work, given) : step_arguments{};
    return queue_summary(view->device, step, work, own, summaries, rank, ranks);
}

static optim_status queue_transfer(const struct device *device, void *to, const void *from,
                                   size_t bytes) {
    return on_device(device, [&] { return vendor::queue_copy(to, from, bytes, device->stream); });
}

static constexpr sharding_ops sharding_table = {is_capturing,   queue_transfer,  queue_copies,
                                                queue_averages, summarize,       queue_verdict,
                                                queue_tick,     queue_row_merge, queue_row_move};

static constexpr struct backend make_table() {
    struct backend table = {};
    table.count_devices = count_devices;
    table.open = open_device;
    table.thread_limit = thread_limit;
    table.refuse_capture = refuse_capture;
    table.reserve = reserve;
    table.publish = publish;
    table.publish_value = publish_value;
    table.forget = forget;
    table.chunk_bytes = CHUNK_BYTES;
    table.row_sum_bytes = long_sums_bytes;
    table.begin = begin;
    table.measure = measure;
    table.apply = apply;
    table.move_emas = move_emas;
    table.finish = finish;
    table.accumulate = accumulate;
    table.join_additions = join_additions;
    table.gather = gather_rows;
    table.copy_ema = copy_ema;
    table.sharding = &sharding_table;
    return table;
}

} // namespace gpu

optim_status find_cuda_backend(const struct backend **backend) {
    static constexpr struct backend table = gpu::make_table();
    *backend = &table;
    return OPTIM_OK;
}
