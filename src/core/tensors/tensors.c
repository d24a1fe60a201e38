#include "core/tensors/tensors.h"

#include <inttypes.h>
#include <string.h>

#include "base/check.h"
#include "core/plan_private.h"
#include "core/state/allocate.h"
#include "core/step/ema_step.h"
#include "core/tensors/describe.h"
#include "core/tensors/ownership.h"
#include "core/tensors/shards.h"
#include "core/tensors/slots.h"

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

/* A buffer that is given for later is no use if it may be gone by then. */
static void forget_own_memory(const struct plan *plan, struct host_tensor *host) {
    FOR_EACH_STATE (kind)
        if (is_optimizers_memory(plan, host->state[row_of(kind)].given))
            host->state[row_of(kind)].given = NULL;
}

static optim_status append(struct plan *plan, const optim_tensor *given, bool needs_state) {
    struct heap *heap = &plan->engine.heap;
    const int32_t slot = plan->engine.tensor_count;
    struct device_tensor tensor;
    struct host_tensor host;
    TRY(plan_check_group(plan, given->group));
    TRY(check_not_freed(plan, given));
    TRY(check_tensor(given, &plan->engine.configs[given->group], plan->next_id, needs_state,
                     &tensor, &host));
    TRY(plan_allow_reshaping(plan, "add a tensor"));
    TRY(check_callers_tensor(plan, &tensor, &host));
    forget_own_memory(plan, &host);
    TRY(check_tensor_pointers(plan->engine.device, &tensor));
    TRY(check_gradient_pointers(plan->engine.device, &tensor, &host.gradient));
    TRY(check_scalars(plan->engine.device, &tensor));
    TRY(keep_own_shard(&plan->ranks, &tensor, &host));
    if (host.name) {
        const int32_t holder = names_find(&plan->names, TENSORS_OF(plan), host.name);
        if (holder >= 0)
            return FAIL(OPTIM_ERROR_INVALID, "name is taken by tensor %" PRId64,
                        plan->host_tensors[holder].id);
        TRY(names_reserve(&plan->names, heap, TENSORS_OF(plan)));
    }
    TRY(has_ema(&tensor) ? expect_unstarted_ema(plan) : OPTIM_OK);
    TRY(plan_reserve_tensors(plan, (int64_t)slot + 1));
    TRY(copy_description(heap, &host));
    if (host.owns_state && !host.frozen) {
        const optim_status status = allocate_state(heap, &tensor, &host);
        if (status != OPTIM_OK) {
            heap_release(heap, ON_HOST, &host.description);
            return status;
        }
    }
    fill_slot(plan, &tensor, &host);
    note_gradient(&plan->gradients, heap, TENSORS_OF(plan), slot);
    plan->ranks.first_longer = first_longer_after(&plan->ranks, &tensor, &host);
    close_gaps(plan);
    return OPTIM_OK;
}

optim_status add_tensor(struct plan *plan, const optim_tensor *given, bool needs_state) {
    const int64_t id = plan->next_id;
    return with_tensor_context(append(plan, given, needs_state), id, given->name);
}

void release_tensors(struct plan *plan) {
    for (int32_t slot = 0; slot < plan->engine.tensor_count; slot++) {
        release_state(&plan->engine.heap, &plan->engine.tensors[slot], &plan->host_tensors[slot]);
        heap_release(&plan->engine.heap, ON_HOST, &plan->host_tensors[slot].description);
    }
}

optim_status remove_tensor(struct plan *plan, int32_t slot) {
    struct device_tensor *tensor = &plan->engine.tensors[slot];
    struct host_tensor *host = &plan->host_tensors[slot];
    TRY(plan_allow_reshaping(plan, "remove a tensor"));
    plan_tensor_will_change(plan, slot);
    host->freed_step = host->owns_state ? tensor->step : NULL;
    release_state(&plan->engine.heap, tensor, host);
    vacate_slot(plan, slot);
    return OPTIM_OK;
}

optim_status find_tensor(const struct plan *plan, const char *name, int64_t *id) {
    const int32_t found = names_find(&plan->names, TENSORS_OF(plan), name);
    if (found < 0)
        return FAIL(OPTIM_ERROR_NOT_FOUND, "no tensor is named \"%s\"", name);
    *id = plan->host_tensors[found].id;
    return OPTIM_OK;
}

optim_status set_gradient(struct plan *plan, int32_t slot, void *dense, const optim_rows *rows) {
    struct host_tensor *host = &plan->host_tensors[slot];
    struct device_tensor global = plan->engine.tensors[slot];
    struct gradient gradient;
    global.count = host->global.count;
    TRY(about_tensor(plan, slot, check_gradient(&global, host->max_rows, dense, rows, &gradient)));
    if (same_gradient(&gradient, &host->gradient) && !host->lost_gradient)
        return OPTIM_OK;
    TRY(about_tensor(plan, slot, check_gradient_pointers(plan->engine.device, &global, &gradient)));
    TRY(about_tensor(plan, slot, check_callers_gradient(plan, &global, &gradient)));
    host->gradient = gradient;
    host->lost_gradient = false;
    note_gradient(&plan->gradients, &plan->engine.heap, TENSORS_OF(plan), slot);
    plan_work_changed(plan);
    return OPTIM_OK;
}

optim_status set_weights(struct plan *plan, int32_t slot, void *data) {
    struct device_tensor *tensor = &plan->engine.tensors[slot];
    struct host_tensor *host = &plan->host_tensors[slot];
    const int64_t count = host->global.count;
    if (data == host->global.weights)
        return OPTIM_OK;
    TRY(about_tensor(plan, slot,
                     check_buffer("data", data, count, dtype_bytes(tensor->layout.weights))));
    TRY(about_tensor(plan, slot, check_pointer(plan->engine.device, "data", data, count)));
    TRY(about_tensor(plan, slot, check_callers_memory(plan, "data", data, count)));
    TRY(plan_allow_reshaping(plan, "move weights"));
    plan_tensor_will_change(plan, slot);
    point_at_weights(tensor, host, data);
    plan_tensor_changed(plan, slot);
    return OPTIM_OK;
}

optim_status give_state(struct plan *plan, int32_t slot) {
    TRY(plan_allow_reshaping(plan, "give a tensor its state"));
    plan_tensor_will_change(plan, slot);
    const optim_status status =
        allocate_state(&plan->engine.heap, &plan->engine.tensors[slot], &plan->host_tensors[slot]);
    plan_tensor_changed(plan, slot);
    return about_tensor(plan, slot, status);
}

void take_state_back(struct plan *plan, int32_t slot) {
    plan_tensor_will_change(plan, slot);
    release_state(&plan->engine.heap, &plan->engine.tensors[slot], &plan->host_tensors[slot]);
    plan_tensor_changed(plan, slot);
}

optim_status set_frozen(struct plan *plan, int32_t slot, bool frozen) {
    if (!frozen && !has_state(&plan->engine.tensors[slot]))
        TRY(give_state(plan, slot));
    if (plan->host_tensors[slot].frozen != frozen)
        plan_work_changed(plan);
    plan->host_tensors[slot].frozen = frozen;
    return OPTIM_OK;
}

optim_status set_lr_scale(struct plan *plan, int32_t slot, double lr_scale) {
    TRY(about_tensor(plan, slot, check_non_negative("lr_scale", lr_scale)));
    TRY(plan_allow_tuning(plan, "set lr_scale"));
    plan->engine.tensors[slot].lr_scale = lr_scale;
    return plan_publish(plan, (struct range){0}, (struct range){slot, slot + 1});
}
