#include "core/tensors.h"

#include <inttypes.h>
#include <string.h>

#include "base/check.h"
#include "core/allocate.h"
#include "core/describe.h"
#include "core/plan_private.h"
#include "core/shards.h"

static optim_status copy_description(struct heap *heap, struct host_tensor *host) {
    const size_t shape_bytes = (size_t)host->dims * sizeof *host->shape;
    const size_t name_bytes = host->name ? strlen(host->name) + 1 : 0;
    if (!host->shape && !host->name)
        return OPTIM_OK;
    TRY(heap_allocate(heap, ON_HOST, shape_bytes + name_bytes, &host->description));
    char *copy = host->description.memory;
    if (host->shape)
        host->shape = memcpy(copy, host->shape, shape_bytes);
    if (host->name)
        host->name = memcpy(copy + shape_bytes, host->name, name_bytes);
    return OPTIM_OK;
}

static optim_status append(struct plan *plan, const optim_tensor *given, bool needs_state) {
    struct heap *heap = &plan->engine.heap;
    const int32_t id = plan->engine.tensor_count;
    struct device_tensor tensor;
    struct host_tensor host;
    TRY(plan_check_group(plan, given->group));
    TRY(check_tensor(given, &plan->engine.configs[given->group], id, needs_state, &tensor, &host));
    TRY(plan_allow_reshaping(plan, "add a tensor"));
    TRY(check_tensor_pointers(plan->engine.device, &tensor));
    TRY(check_gradient_pointers(plan->engine.device, &tensor, &host.gradient));
    TRY(check_scalars(plan->engine.device, &tensor));
    TRY(keep_own_shard(&plan->ranks, &tensor, &host));
    if (host.name) {
        const int32_t holder = names_find(&plan->names, TENSORS_OF(plan), host.name);
        if (holder >= 0)
            return FAIL(OPTIM_ERROR_INVALID, "name is taken by tensor %" PRId32, holder);
        TRY(names_reserve(&plan->names, heap, TENSORS_OF(plan)));
    }
    TRY(plan_reserve_tensors(plan, (int64_t)id + 1));
    TRY(copy_description(heap, &host));
    if (host.owns_state && !host.frozen) {
        const optim_status status = allocate_state(heap, &tensor, &host);
        if (status != OPTIM_OK) {
            heap_release(heap, ON_HOST, &host.description);
            return status;
        }
    }
    plan->engine.tensors[id] = tensor;
    plan->host_tensors[id] = host;
    plan->engine.tensor_count++;
    plan->ranks.first_longer = first_longer_after(plan, id);
    plan_tables_changed(plan);
    names_insert(&plan->names, TENSORS_OF(plan), id);
    return OPTIM_OK;
}

optim_status add_tensor(struct plan *plan, const optim_tensor *given, bool needs_state) {
    const int32_t id = plan->engine.tensor_count;
    return with_tensor_context(append(plan, given, needs_state), id, given->name);
}

void release_tensor(struct plan *plan, int32_t id) {
    release_state(&plan->engine.heap, &plan->engine.tensors[id], &plan->host_tensors[id]);
    heap_release(&plan->engine.heap, ON_HOST, &plan->host_tensors[id].description);
    plan->host_tensors[id] = (struct host_tensor){.removed = true};
    plan->engine.tensors[id] = (struct device_tensor){0};
    plan_tables_changed(plan);
}

optim_status remove_tensor(struct plan *plan, int32_t id) {
    TRY(plan_allow_reshaping(plan, "remove a tensor"));
    release_tensor(plan, id);
    return OPTIM_OK;
}

optim_status find_tensor(const struct plan *plan, const char *name, int64_t *id) {
    const int32_t found = names_find(&plan->names, TENSORS_OF(plan), name);
    if (found < 0)
        return FAIL(OPTIM_ERROR_NOT_FOUND, "no tensor is named \"%s\"", name);
    *id = found;
    return OPTIM_OK;
}

optim_status set_gradient(struct plan *plan, int32_t id, void *dense, const optim_rows *rows) {
    struct host_tensor *host = &plan->host_tensors[id];
    struct device_tensor global = plan->engine.tensors[id];
    struct gradient gradient;
    global.count = host->global.count;
    TRY(about_tensor(plan, id, check_gradient(&global, dense, rows, &gradient)));
    if (same_gradient(&gradient, &host->gradient))
        return OPTIM_OK;
    TRY(about_tensor(plan, id, check_gradient_pointers(plan->engine.device, &global, &gradient)));
    host->gradient = gradient;
    plan_work_changed(plan);
    return OPTIM_OK;
}

optim_status set_weights(struct plan *plan, int32_t id, void *data) {
    struct device_tensor *tensor = &plan->engine.tensors[id];
    struct host_tensor *host = &plan->host_tensors[id];
    const int64_t count = host->global.count;
    if (data == host->global.weights)
        return OPTIM_OK;
    TRY(about_tensor(plan, id,
                     check_buffer("data", data, count, dtype_bytes(tensor->layout.weights))));
    TRY(about_tensor(plan, id, check_pointer(plan->engine.device, "data", data, count)));
    TRY(plan_allow_reshaping(plan, "move weights"));
    point_at_weights(tensor, host, data);
    plan_tables_changed(plan);
    return OPTIM_OK;
}

optim_status give_state(struct plan *plan, int32_t id) {
    TRY(plan_allow_reshaping(plan, "give a tensor its state"));
    TRY(about_tensor(
        plan, id,
        allocate_state(&plan->engine.heap, &plan->engine.tensors[id], &plan->host_tensors[id])));
    plan_tables_changed(plan);
    return OPTIM_OK;
}

void take_state_back(struct plan *plan, int32_t id) {
    release_state(&plan->engine.heap, &plan->engine.tensors[id], &plan->host_tensors[id]);
    plan_tables_changed(plan);
}

optim_status set_frozen(struct plan *plan, int32_t id, bool frozen) {
    if (!frozen && !has_state(&plan->engine.tensors[id]))
        TRY(give_state(plan, id));
    if (plan->host_tensors[id].frozen != frozen)
        plan_work_changed(plan);
    plan->host_tensors[id].frozen = frozen;
    return OPTIM_OK;
}

optim_status set_lr_scale(struct plan *plan, int32_t id, double lr_scale) {
    TRY(about_tensor(plan, id, check_non_negative("lr_scale", lr_scale)));
    TRY(plan_allow_tuning(plan, "set lr_scale"));
    plan->engine.tensors[id].lr_scale = lr_scale;
    return plan_publish(plan, (struct range){0}, (struct range){id, id + 1});
}
