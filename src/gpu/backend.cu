/* A plan's tables on the GPU, and the steps that run from them. */
#include "gpu/device.cuh"
#include "gpu/mirror.cuh"

namespace gpu {

/* Zeroed, it is empty. */
struct tables {
    mirror configs, slots, items;
    struct block arrivals;
    bool has_heavy_layout;
};

static tables *tables_of(const struct engine *engine) {
    return static_cast<tables *>(engine->backend_state.memory);
}

template <class T> static T *as(const struct block &block) {
    return static_cast<T *>(block.memory);
}

/* Runs `fill` with a sender, and launches what it leaves there. */
template <class Fill> static optim_status send(const struct engine *engine, Fill fill) {
    const optim_status status = on_device(engine->device, [&] {
        sender changes(engine->device->stream);
        TRY(fill(changes));
        return changes.flush();
    });
    tables *t = tables_of(engine);
    if (status != OPTIM_OK)
        t->configs.known = t->slots.known = t->items.known = 0;
    return status;
}

static optim_status publish(struct engine *engine, struct range configs, struct range slots) {
    tables *t = tables_of(engine);
    return send(engine, [&](sender &changes) {
        TRY(changes.send(&t->configs, engine->configs, (size_t)configs.first, (size_t)configs.end));
        return changes.send(&t->slots, engine->slots, (size_t)slots.first, (size_t)slots.end);
    });
}

static optim_status reserve(struct engine *engine) {
    struct heap *heap = &engine->heap;
    const size_t slots = (size_t)engine->slot_count;
    TRY(heap_grow(heap, sizeof(tables), &engine->backend_state));
    tables *t = tables_of(engine);
    t->has_heavy_layout = false;
    for (size_t id = 0; id < slots; id++)
        t->has_heavy_layout = t->has_heavy_layout || is_heavy(engine->slots[id].layout);
    TRY(heap_reserve_on_device(heap, slots * sizeof(unsigned), &t->arrivals));
    TRY(reserve_mirror(heap, &t->configs, (size_t)engine->config_count * sizeof(optim_config)));
    TRY(reserve_mirror(heap, &t->slots, slots * sizeof(struct slot)));
    return reserve_mirror(heap, &t->items, slots * sizeof(struct work_item));
}

static void forget(struct engine *engine) {
    tables *t = tables_of(engine);
    if (!t)
        return;
    release_mirror(&engine->heap, &t->configs);
    release_mirror(&engine->heap, &t->slots);
    release_mirror(&engine->heap, &t->items);
    heap_release(&engine->heap, ON_DEVICE, &t->arrivals);
    heap_release(&engine->heap, ON_HOST, &engine->backend_state);
}

/* Runs `launches`, which queues part of a step, and notes if that goes into a graph. */
template <class Launches> static optim_status queue(struct engine *engine, Launches launches) {
    return on_device(engine->device, [&] {
        bool capturing = false;
        TRY(vendor::is_capturing(engine->device->stream, &capturing));
        engine->in_graph = engine->in_graph || capturing;
        return launches(engine->device->stream);
    });
}

/* A graph carries its own work list, and a replay writes that to the device at a time that the
 * host does not know. So once a graph exists, every call sends its whole list. */
static optim_status send_work(struct engine *engine, const struct work_list *work) {
    tables *t = tables_of(engine);
    if (engine->in_graph)
        t->items.known = 0;
    TRY(send(engine, [&](sender &changes) {
        return changes.send(&t->items, work->items, 0, (size_t)work->count);
    }));
    if (engine->in_graph)
        t->items.known = 0;
    return OPTIM_OK;
}

static step_arguments arguments_for(const struct engine *engine, const struct work_list *work,
                                    const optim_measurement *measurement) {
    const tables *t = tables_of(engine);
    step_arguments step = {};
    step.configs = as<optim_config>(t->configs.on_device);
    step.slots = as<struct slot>(t->slots.on_device);
    step.items = as<struct work_item>(t->items.on_device);
    step.arrivals = as<unsigned>(t->arrivals);
    step.control = control_of(engine);
    step.chunk_sums = as<struct chunk_sum>(engine->chunk_sums);
    step.measurement = const_cast<optim_measurement *>(measurement);
    step.settings = engine->settings;
    step.item_count = work->count;
    step.chunk_count = work->chunk_count;
    step.measured_chunk_count = work->measured_chunk_count;
    step.has_rows = work->sparse_count > 0;
    return step;
}

static optim_status begin(struct engine *engine, struct work_list *work, int32_t * /* bad_slot */) {
    return queue(engine, [&](void *stream) {
        unsigned *bad_indices = &control_of(engine)->bad_indices;
        TRY(send_work(engine, work));
        if (work->sparse_count > 0)
            TRY(vendor::queue_zero(bad_indices, sizeof *bad_indices, stream));
        for (int32_t i = 0; i < work->sparse_count; i++)
            TRY(launch_sort(&work->sparse[i], row_count_of(&engine->slots[work->sparse[i].slot]),
                            bad_indices, stream));
        return OPTIM_OK;
    });
}

static optim_status measure(struct engine *engine, const struct work_list *work, bool add,
                            optim_measurement *measurement) {
    return queue(engine, [&](void *stream) {
        const step_arguments step = arguments_for(engine, work, measurement);
        for (int32_t i = 0; i < work->sparse_count; i++)
            TRY(launch_sparse_measure(step, work->sparse[i], engine->slots[work->sparse[i].slot],
                                      stream));
        return launch_measure(step, add, stream);
    });
}

static optim_status apply(struct engine *engine, const struct work_list *work,
                          const optim_measurement *measurement) {
    return queue(engine, [&](void *stream) {
        const step_arguments step = arguments_for(engine, work, measurement);
        TRY(launch_update(step, tables_of(engine)->has_heavy_layout, stream));
        for (int32_t i = 0; i < work->sparse_count; i++)
            TRY(launch_sparse_update(step, work->sparse[i], engine->slots[work->sparse[i].slot],
                                     stream));
        return OPTIM_OK;
    });
}

static optim_status finish(struct engine *engine, const struct scaling_policy *policy) {
    return queue(engine,
                 [&](void *stream) { return launch_finish(control_of(engine), *policy, stream); });
}

static int32_t thread_limit(const struct device * /* device */) {
    return 0;
}

static constexpr struct backend make_table() {
    struct backend table = {};
    table.count_devices = count_devices;
    table.open = open_device;
    table.thread_limit = thread_limit;
    table.allocate = allocate;
    table.release = release;
    table.zero = zero;
    table.copy = copy;
    table.wait = wait;
    table.check_memory = check_memory;
    table.refuse_capture = refuse_capture;
    table.reserve = reserve;
    table.publish = publish;
    table.forget = forget;
    table.begin = begin;
    table.measure = measure;
    table.apply = apply;
    table.finish = finish;
    return table;
}

} // namespace gpu

optim_status find_cuda_backend(const struct backend **backend) {
    static constexpr struct backend table = gpu::make_table();
    *backend = &table;
    return OPTIM_OK;
}
