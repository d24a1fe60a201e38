/* Adding, changing and removing an optimizer's tensors. */
#include <inttypes.h>
#include <string.h>

#include "base/check.h"
#include "core/allocate.h"
#include "core/describe.h"
#include "core/hyperparameters.h"
#include "core/optimizer.h"
#include "core/shards.h"

optim_status check_id(const optim_optimizer *optimizer, int64_t id) {
    REQUIRE(optimizer);
    return plan_check_id(&optimizer->plan, id);
}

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

static optim_status append(optim_optimizer *optimizer, const optim_tensor *given,
                           bool needs_state) {
    struct plan *plan = &optimizer->plan;
    struct heap *heap = &plan->engine.heap;
    const int32_t id = plan->engine.tensor_count;
    struct device_tensor tensor;
    struct host_tensor host;
    TRY(plan_check_group(plan, given->group));
    TRY(check_tensor(given, &plan->engine.configs[given->group], id, needs_state, &tensor, &host));
    TRY(plan_allow_reshaping(plan, "add a tensor"));
    TRY(check_tensor_pointers(plan->engine.device, &tensor));
    TRY(check_gradient_pointers(plan->engine.device, &tensor, &host.gradient));
    TRY(check_step_count(plan->engine.device, &tensor));
    TRY(keep_own_shard(&plan->ranks, &tensor, &host));
    if (host.name) {
        const int32_t holder = names_find(&optimizer->names, plan, host.name);
        if (holder >= 0)
            return FAIL(OPTIM_ERROR_INVALID, "name is taken by tensor %" PRId32, holder);
        TRY(names_reserve(&optimizer->names, plan));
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
    plan->tensors_changed = true;
    names_insert(&optimizer->names, plan, id);
    return OPTIM_OK;
}

optim_status add_tensor(optim_optimizer *optimizer, const optim_tensor *given, bool needs_state) {
    const int32_t id = optimizer->plan.engine.tensor_count;
    TRY(with_tensor_context(CHECK_STRUCT(given, optim_tensor), id, NULL));
    return with_tensor_context(append(optimizer, given, needs_state), id, given->name);
}

optim_status optim_add(optim_optimizer *optimizer, const optim_tensor *tensor, int64_t *id) {
    REQUIRE(optimizer);
    REQUIRE(tensor);
    TRY(add_tensor(optimizer, tensor, false));
    if (id)
        *id = optimizer->plan.engine.tensor_count - 1;
    return OPTIM_OK;
}

void release_tensor(struct plan *plan, int32_t id) {
    release_state(&plan->engine.heap, &plan->engine.tensors[id], &plan->host_tensors[id]);
    heap_release(&plan->engine.heap, ON_HOST, &plan->host_tensors[id].description);
    plan->host_tensors[id] = (struct host_tensor){.removed = true};
    plan->engine.tensors[id] = (struct device_tensor){0};
    plan->tensors_changed = true;
}

optim_status optim_remove(optim_optimizer *optimizer, int64_t id) {
    TRY(check_id(optimizer, id));
    TRY(plan_allow_reshaping(&optimizer->plan, "remove a tensor"));
    release_tensor(&optimizer->plan, (int32_t)id);
    return OPTIM_OK;
}

optim_status optim_find(const optim_optimizer *optimizer, const char *name, int64_t *id) {
    REQUIRE(optimizer);
    REQUIRE(name);
    REQUIRE(id);
    const int32_t found = names_find(&optimizer->names, &optimizer->plan, name);
    if (found < 0)
        return FAIL(OPTIM_ERROR_NOT_FOUND, "no tensor is named \"%s\"", name);
    *id = found;
    return OPTIM_OK;
}

static optim_status replace_gradient(struct plan *plan, int64_t id, void *dense,
                                     const optim_rows *rows) {
    const struct device_tensor global = unsharded_tensor(plan, (int32_t)id);
    struct gradient gradient;
    TRY(check_gradient(&global, dense, rows, &gradient));
    if (same_gradient(&gradient, &plan->host_tensors[id].gradient))
        return OPTIM_OK;
    TRY(check_gradient_pointers(plan->engine.device, &global, &gradient));
    plan->host_tensors[id].gradient = gradient;
    plan->work_changed = true;
    return OPTIM_OK;
}

optim_status optim_set_grad(optim_optimizer *optimizer, int64_t id, void *grad) {
    TRY(check_id(optimizer, id));
    return with_tensor_context(replace_gradient(&optimizer->plan, id, grad, NULL), id,
                               optimizer->plan.host_tensors[id].name);
}

optim_status optim_set_rows(optim_optimizer *optimizer, int64_t id, const optim_rows *rows) {
    TRY(check_id(optimizer, id));
    return with_tensor_context(replace_gradient(&optimizer->plan, id, NULL, rows), id,
                               optimizer->plan.host_tensors[id].name);
}

optim_status optim_set_data(optim_optimizer *optimizer, int64_t id, void *data) {
    TRY(check_id(optimizer, id));
    struct plan *plan = &optimizer->plan;
    struct device_tensor *tensor = &plan->engine.tensors[id];
    struct host_tensor *host = &plan->host_tensors[id];
    const int64_t count = host->global.count;
    if (data == host->global.weights)
        return OPTIM_OK;
    TRY(with_tensor_context(
        check_buffer("data", data, count, element_bytes(tensor->layout, WEIGHTS)), id, host->name));
    TRY(with_tensor_context(check_pointer(plan->engine.device, "data", data, count), id,
                            host->name));
    TRY(plan_allow_reshaping(plan, "move weights"));
    point_at_weights(tensor, host, data);
    plan->tensors_changed = true;
    return OPTIM_OK;
}

optim_status optim_set_frozen(optim_optimizer *optimizer, int64_t id, bool frozen) {
    TRY(check_id(optimizer, id));
    struct plan *plan = &optimizer->plan;
    struct device_tensor *tensor = &plan->engine.tensors[id];
    struct host_tensor *host = &plan->host_tensors[id];
    if (!frozen && !has_state(tensor)) {
        TRY(plan_allow_reshaping(plan, "give a tensor its state"));
        TRY(with_tensor_context(allocate_state(&plan->engine.heap, tensor, host), id, host->name));
        plan->tensors_changed = true;
    }
    plan->work_changed |= host->frozen != frozen;
    host->frozen = frozen;
    return OPTIM_OK;
}

optim_status optim_set_lr_scale(optim_optimizer *optimizer, int64_t id, double lr_scale) {
    TRY(check_id(optimizer, id));
    struct plan *plan = &optimizer->plan;
    TRY(with_tensor_context(check_non_negative("lr_scale", lr_scale), id,
                            plan->host_tensors[id].name));
    TRY(plan_allow_tuning(plan, "set lr_scale"));
    plan->engine.tensors[id].lr_scale = lr_scale;
    return plan_publish(plan, (struct range){0}, (struct range){(int32_t)id, (int32_t)id + 1});
}

optim_status optim_get_tensor(const optim_optimizer *optimizer, int64_t id, optim_tensor *tensor) {
    TRY(check_id(optimizer, id));
    TRY(CHECK_STRUCT(tensor, optim_tensor));
    *tensor =
        description_of(&optimizer->plan.engine.tensors[id], &optimizer->plan.host_tensors[id]);
    return OPTIM_OK;
}

optim_status optim_get_layout(const optim_config *config, const optim_tensor *tensor,
                              optim_layout *layout) {
    struct device_tensor described;
    TRY(check_config(config));
    TRY(CHECK_STRUCT(tensor, optim_tensor));
    TRY(CHECK_STRUCT(layout, optim_layout));
    TRY(check_description(tensor, config, &described));
    *layout = layout_report_of(&described);
    return OPTIM_OK;
}
