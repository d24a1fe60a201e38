#include "core/plan.h"

#include <inttypes.h>

#include "base/check.h"
#include "core/plan_private.h"

void plan_init(struct plan *plan, const struct device *device) {
    *plan = (struct plan){.engine = {.device = device, .heap = {.device = device}},
                          .ranks = {.size = 1},
                          .stale = {.tables = true}};
}

void plan_release(struct plan *plan) {
    struct engine *engine = &plan->engine;
    struct allocation *on_host[] = {
        &plan->config_storage,  &plan->tensor_storage, &plan->host_tensor_storage,
        &plan->written.storage, &plan->zeroed.storage, &plan->slice_storage,
        &plan->grain_storage,   &plan->sparse_storage, &plan->names.storage};
    engine->device->backend->forget(engine);
    for (size_t i = 0; i < sizeof on_host / sizeof(struct allocation *); i++)
        heap_release(&engine->heap, ON_HOST, on_host[i]);
    heap_release(&engine->heap, ON_DEVICE, &engine->control);
    heap_release(&engine->heap, ON_DEVICE, &engine->chunk_scratch);
    heap_release(&engine->heap, ON_DEVICE, &plan->row_scratch);
}

optim_status plan_reserve_configs(struct plan *plan, int64_t count) {
    TRY(check_count("the number of groups", count, INT32_MAX));
    TRY(heap_grow(&plan->engine.heap, (size_t)count * sizeof(optim_config), &plan->config_storage));
    plan->engine.configs = plan->config_storage.memory;
    return OPTIM_OK;
}

optim_status plan_reserve_tensors(struct plan *plan, int64_t count) {
    struct heap *heap = &plan->engine.heap;
    TRY(check_count("the number of tensors", count, INT32_MAX - 1));
    TRY(heap_grow(heap, (size_t)count * sizeof(struct device_tensor), &plan->tensor_storage));
    plan->engine.tensors = plan->tensor_storage.memory;
    TRY(heap_grow(heap, (size_t)count * sizeof(struct host_tensor), &plan->host_tensor_storage));
    plan->host_tensors = plan->host_tensor_storage.memory;
    return OPTIM_OK;
}

optim_status plan_reserve_scratch(struct plan *plan, struct allocation *scratch, size_t bytes) {
    if (bytes <= scratch->bytes)
        return OPTIM_OK;
    TRY(plan_allow_reshaping(plan, "enlarge the scratch for these gradients"));
    return heap_reserve_on_device(&plan->engine.heap, bytes, scratch);
}

optim_status plan_reserve_chunks(struct plan *plan, int64_t count) {
    return plan_reserve_scratch(plan, &plan->engine.chunk_scratch,
                                (size_t)count * plan->engine.device->backend->chunk_bytes);
}

/* Room for every tensor, so that dense gradients can come and go without an allocation. */
static optim_status reserve_work(struct plan *plan) {
    struct heap *heap = &plan->engine.heap;
    const size_t count = (size_t)plan->engine.tensor_count;
    size_t sparse_count = 0;
    int64_t dense_chunks = 0;
    for (size_t id = 0; id < count; id++) {
        const struct device_tensor *tensor = &plan->engine.tensors[id];
        sparse_count += tensor->sparsity != OPTIM_DENSE;
        if (tensor->sparsity == OPTIM_DENSE && tensor->step)
            dense_chunks = lesser(dense_chunks + chunks_in(tensor->count), INT32_MAX);
    }
    TRY(heap_grow(heap, count * sizeof(struct slice), &plan->slice_storage));
    plan->work.slices = plan->slice_storage.memory;
    TRY(heap_grow(heap, (count + 1) * sizeof(int64_t), &plan->grain_storage));
    plan->work.grains_before = plan->grain_storage.memory;
    TRY(heap_grow(heap, (sparse_count + 1) * sizeof(struct sparse_item), &plan->sparse_storage));
    plan->work.sparse = plan->sparse_storage.memory;
    return plan_reserve_chunks(plan, dense_chunks);
}

static optim_status make_control(struct plan *plan) {
    struct engine *engine = &plan->engine;
    const struct decision before_any_step = {
        .grad_norm = (double)NAN, .clip = 1, .next_loss_scale = 1};
    TRY(heap_allocate(&engine->heap, ON_DEVICE, sizeof(struct control), &engine->control));
    const optim_status status = device_copy(engine->device, &control_of(engine)->decision,
                                            &before_any_step, sizeof before_any_step);
    if (status != OPTIM_OK)
        heap_release(&engine->heap, ON_DEVICE, &engine->control);
    return status;
}

optim_status plan_allow_tuning(const struct plan *plan, const char *action) {
    return plan->engine.device->backend->refuse_capture(plan->engine.device, action);
}

optim_status plan_allow_reshaping(const struct plan *plan, const char *action) {
    if (plan->engine.in_graph)
        return FAIL(
            OPTIM_ERROR_IN_GRAPH,
            "cannot %s while a captured graph holds a step: call optim_release_graphs first",
            action);
    return plan_allow_tuning(plan, action);
}

optim_status plan_check_not_partly_loaded(const struct plan *plan) {
    if (!plan->partly_loaded)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_PARTLY_LOADED,
                "the state is a mix, since optim_load broke off: load a checkpoint again");
}

void plan_tables_changed(struct plan *plan) {
    plan->stale.tables = true;
}

void plan_values_changed(struct plan *plan) {
    plan->stale.values = true;
}

void plan_work_changed(struct plan *plan) {
    plan->stale.work = true;
}

void plan_work_listed(struct plan *plan) {
    plan->stale.work = false;
}

bool plan_work_is_current(const struct plan *plan) {
    return !plan->stale.work;
}

optim_status plan_publish(struct plan *plan, struct range configs, struct range tensors) {
    struct engine *engine = &plan->engine;
    if (plan->stale.tables)
        return OPTIM_OK;
    if (plan->stale.values) {
        configs = (struct range){0, engine->config_count};
        tensors = (struct range){0, engine->tensor_count};
    }
    const optim_status status = engine->device->backend->publish(engine, configs, tensors);
    plan->stale.values = status != OPTIM_OK;
    return status;
}

optim_status plan_update_tables(struct plan *plan) {
    if (!plan->stale.tables && !plan->stale.values)
        return OPTIM_OK;
    TRY(plan_allow_tuning(plan, "prepare a changed optimizer (call optim_prepare first)"));
    if (plan->stale.tables) {
        TRY(index_written_buffers(&plan->engine.heap, TENSORS_OF(plan), &plan->written));
        TRY(reserve_work(plan));
        if (!plan->engine.control.memory)
            TRY(make_control(plan));
        TRY(plan->engine.device->backend->reserve(&plan->engine));
        plan->stale.tables = false;
        plan->stale.work = plan->stale.values = true;
    }
    return plan_publish(plan, (struct range){0}, (struct range){0});
}

optim_status plan_check_id(const struct plan *plan, int64_t id) {
    if (id < 0 || id >= plan->engine.tensor_count)
        return FAIL(OPTIM_ERROR_NOT_FOUND, "id is %" PRId64 ", but %" PRId32 " tensors were added",
                    id, plan->engine.tensor_count);
    if (plan->host_tensors[id].removed)
        return FAIL(OPTIM_ERROR_NOT_FOUND, "tensor %" PRId64 " has been removed", id);
    return OPTIM_OK;
}

optim_status plan_check_group(const struct plan *plan, int32_t group) {
    if (group >= 0 && group < plan->engine.config_count)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_NOT_FOUND, "group is %" PRId32 ", but there are %" PRId32 " groups",
                group, plan->engine.config_count);
}

int32_t plan_tensor_count(const struct plan *plan) {
    return plan->engine.tensor_count;
}

int32_t plan_group_count(const struct plan *plan) {
    return plan->engine.config_count;
}

const struct device_tensor *plan_tensor(const struct plan *plan, int32_t id) {
    return &plan->engine.tensors[id];
}

const struct host_tensor *plan_host_tensor(const struct plan *plan, int32_t id) {
    return &plan->host_tensors[id];
}

const optim_config *plan_config(const struct plan *plan, int32_t group) {
    return &plan->engine.configs[group];
}

const struct device *plan_device(const struct plan *plan) {
    return plan->engine.device;
}

const struct process_group *plan_ranks(const struct plan *plan) {
    return &plan->ranks;
}

const struct work_list *plan_work(const struct plan *plan) {
    return &plan->work;
}

struct heap *plan_heap(struct plan *plan) {
    return &plan->engine.heap;
}
