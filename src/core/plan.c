#include "core/plan.h"

#include <inttypes.h>

#include "base/check.h"
#include "core/plan_private.h"

void plan_init(struct plan *plan, const struct device *device) {
    *plan = (struct plan){.engine = {.device = device, .heap = {.device = device}},
                          .ranks = {.size = 1},
                          .measurings = 1,
                          .ema_step = {.number = 1},
                          .lr_multiplier = 1,
                          .stale = {.tables = true}};
}

void plan_release(struct plan *plan) {
    struct engine *engine = &plan->engine;
    struct allocation *on_host[] = {&plan->config_storage,
                                    &plan->tensor_storage,
                                    &plan->host_tensor_storage,
                                    &plan->written.storage,
                                    &plan->zeroed.storage,
                                    &plan->slice_storage,
                                    &plan->grain_storage,
                                    &plan->sparse_storage,
                                    &plan->names.storage,
                                    &plan->written.recent.storage,
                                    &plan->stale.changed,
                                    &plan->group_members,
                                    &plan->gradients.covered.storage};
    engine->device->backend->forget(engine);
    for (size_t i = 0; i < sizeof on_host / sizeof(struct allocation *); i++)
        heap_release(&engine->heap, ON_HOST, on_host[i]);
    heap_release(&engine->heap, ON_DEVICE, &engine->control);
    heap_release(&engine->heap, ON_DEVICE, &engine->chunk_scratch);
    heap_release(&engine->heap, ON_DEVICE, &engine->tensor_scratch);
    heap_release(&engine->heap, ON_DEVICE, &engine->staging);
    heap_release(&engine->heap, ON_DEVICE, &plan->row_scratch);
    heap_release(&engine->heap, plan->averaged.place, &plan->averaged.trained_weights);
    heap_close(&engine->heap);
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
    TRY(heap_grow(heap, (size_t)count * sizeof(int32_t), &plan->stale.changed));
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

optim_status plan_allow_tuning(const struct plan *plan, const char *action) {
    return plan->engine.device->backend->refuse_capture(plan->engine.device, action);
}

optim_status plan_check_no_graph(const struct plan *plan, const char *action) {
    if (plan->engine.in_graph)
        return FAIL(
            OPTIM_ERROR_IN_GRAPH,
            "cannot %s while a captured graph holds a step: call optim_release_graphs first",
            action);
    return plan_allow_tuning(plan, action);
}

optim_status plan_allow_reshaping(const struct plan *plan, const char *action) {
    TRY(plan_check_not_averaged(plan));
    return plan_check_no_graph(plan, action);
}

optim_status plan_check_not_averaged(const struct plan *plan) {
    if (!plan->averaged.is_on)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_INVALID,
                "the weights are their averages: call optim_use_ema with false first");
}

optim_status plan_check_whole(const struct plan *plan) {
    if (!plan->broken_load)
        return plan_check_not_averaged(plan);
    return FAIL(OPTIM_ERROR_PARTLY_LOADED,
                "the state is a mix, since optim_load broke off: load a checkpoint again");
}

optim_status plan_check_group(const struct plan *plan, int32_t group) {
    if (group >= 0 && group < plan->engine.config_count)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_NOT_FOUND, "group is %" PRId32 ", but there are %" PRId32 " groups",
                group, plan->engine.config_count);
}

int32_t plan_group_count(const struct plan *plan) {
    return plan->engine.config_count;
}

const struct device_tensor *plan_tensor(const struct plan *plan, int32_t slot) {
    return &plan->engine.tensors[slot];
}

const struct host_tensor *plan_host_tensor(const struct plan *plan, int32_t slot) {
    return &plan->host_tensors[slot];
}

const optim_config *plan_config(const struct plan *plan, int32_t group) {
    return &plan->engine.configs[group];
}

const struct engine *plan_engine(const struct plan *plan) {
    return &plan->engine;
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
