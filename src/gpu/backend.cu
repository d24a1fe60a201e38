/* A plan's tables on the GPU, and the steps that run from them. */
#include "gpu/device.cuh"
#include "gpu/mirror.cuh"

namespace gpu {

/* Zeroed, it is empty. */
struct tables {
    mirror configs, slots, items;
    struct block arrivals;
    struct block decision;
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
    TRY(reserve_on_device(heap, &t->decision, sizeof(struct decision)));
    TRY(reserve_on_device(heap, &t->arrivals, slots * sizeof(unsigned)));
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
    heap_release(&engine->heap, ON_DEVICE, &t->decision);
    heap_release(&engine->heap, ON_HOST, &engine->backend_state);
}

/* A graph carries its own work list, and a replay writes that to the device at a time that the
 * host does not know. So once a graph exists, every step sends its whole list. */
static optim_status send_work(struct engine *engine, const struct work_list *work) {
    tables *t = tables_of(engine);
    bool capturing = false;
    TRY(vendor::is_capturing(engine->device->stream, &capturing));
    engine->in_graph = engine->in_graph || capturing;
    if (engine->in_graph)
        t->items.known = 0;
    TRY(send(engine, [&](sender &changes) {
        return changes.send(&t->items, work->items, 0, (size_t)work->count);
    }));
    if (engine->in_graph)
        t->items.known = 0;
    return OPTIM_OK;
}

static step_arguments arguments_for(const struct engine *engine, const struct work_list *work) {
    const tables *t = tables_of(engine);
    step_arguments step = {};
    step.configs = as<optim_config>(t->configs.on_device);
    step.slots = as<struct slot>(t->slots.on_device);
    step.items = as<struct work_item>(t->items.on_device);
    step.arrivals = as<unsigned>(t->arrivals);
    step.decision = as<struct decision>(t->decision);
    step.settings = engine->settings;
    step.item_count = work->count;
    step.chunk_count = work->chunk_count;
    return step;
}

static optim_status apply(struct engine *engine, const struct work_list *work) {
    return on_device(engine->device, [&] {
        TRY(send_work(engine, work));
        return launch_update(arguments_for(engine, work), engine->device->stream);
    });
}

static optim_status fetch_decision(struct engine *engine) {
    return copy(engine->device, &engine->decision, tables_of(engine)->decision.memory,
                sizeof engine->decision);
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
    table.apply = apply;
    table.fetch_decision = fetch_decision;
    return table;
}

} // namespace gpu

optim_status find_cuda_backend(const struct backend **backend) {
    static constexpr struct backend table = gpu::make_table();
    *backend = &table;
    return OPTIM_OK;
}
