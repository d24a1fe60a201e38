/* Adding, changing and removing an optimizer's tensors. */
#include <inttypes.h>
#include <string.h>

#include "core/check.h"
#include "core/optimizer.h"
#include "core/shards.h"
#include "core/state.h"

optim_status check_id(const optim_optimizer *optimizer, int64_t id) {
    REQUIRE(optimizer);
    return plan_check_id(&optimizer->plan, id);
}

static optim_status copy_description(struct heap *heap, struct record *record) {
    const size_t shape_bytes = (size_t)record->dims * sizeof *record->shape;
    const size_t name_bytes = record->name ? strlen(record->name) + 1 : 0;
    if (!record->shape && !record->name)
        return OPTIM_OK;
    TRY(heap_allocate(heap, ON_HOST, shape_bytes + name_bytes, &record->description));
    char *copy = record->description.memory;
    if (record->shape)
        record->shape = memcpy(copy, record->shape, shape_bytes);
    if (record->name)
        record->name = memcpy(copy + shape_bytes, record->name, name_bytes);
    return OPTIM_OK;
}

static optim_status append(optim_optimizer *optimizer, const optim_tensor *tensor,
                           bool needs_state) {
    struct plan *plan = &optimizer->plan;
    struct heap *heap = &plan->engine.heap;
    const int32_t id = plan->engine.slot_count;
    struct slot slot;
    struct record record;
    TRY(check_tensor(plan, tensor, id, needs_state, &slot, &record));
    TRY(plan_allow_reshaping(plan, "add a tensor"));
    TRY(check_slot_reach(plan, &slot));
    TRY(check_gradient_reach(plan, &slot, &record.gradient));
    TRY(check_step_count(plan, &slot));
    TRY(keep_own_shard(&plan->team, &slot, &record));
    if (record.name) {
        const int32_t holder = names_find(&optimizer->names, plan, record.name);
        if (holder >= 0)
            return FAIL(OPTIM_ERROR_INVALID, "name is taken by tensor %" PRId32, holder);
        TRY(names_reserve(&optimizer->names, plan));
    }
    TRY(plan_reserve_slots(plan, (int64_t)id + 1));
    TRY(copy_description(heap, &record));
    if (record.owns_state && !record.frozen) {
        const optim_status status = allocate_state(heap, &slot, &record);
        if (status != OPTIM_OK) {
            heap_release(heap, ON_HOST, &record.description);
            return status;
        }
    }
    plan->engine.slots[id] = slot;
    plan->records[id] = record;
    plan->engine.slot_count++;
    plan->team.turn = turn_after(plan, id);
    plan->slots_changed = true;
    names_insert(&optimizer->names, plan, id);
    return OPTIM_OK;
}

optim_status add_tensor(optim_optimizer *optimizer, const optim_tensor *tensor, bool needs_state) {
    const int32_t id = optimizer->plan.engine.slot_count;
    TRY(blame(CHECK_STRUCT(tensor, optim_tensor), id, NULL));
    return blame(append(optimizer, tensor, needs_state), id, tensor->name);
}

optim_status optim_add(optim_optimizer *optimizer, const optim_tensor *tensor, int64_t *id) {
    REQUIRE(optimizer);
    REQUIRE(tensor);
    TRY(add_tensor(optimizer, tensor, false));
    if (id)
        *id = optimizer->plan.engine.slot_count - 1;
    return OPTIM_OK;
}

void release_tensor(struct plan *plan, int32_t id) {
    release_state(&plan->engine.heap, &plan->records[id]);
    heap_release(&plan->engine.heap, ON_HOST, &plan->records[id].description);
    plan->records[id] = (struct record){.removed = true};
    plan->engine.slots[id] = (struct slot){0};
    plan->slots_changed = true;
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
    const struct slot whole = whole_slot(plan, (int32_t)id);
    struct gradient gradient;
    TRY(check_gradient(&whole, dense, rows, &gradient));
    if (same_gradient(&gradient, &plan->records[id].gradient))
        return OPTIM_OK;
    TRY(check_gradient_reach(plan, &whole, &gradient));
    plan->records[id].gradient = gradient;
    plan->work_changed = true;
    return OPTIM_OK;
}

optim_status optim_set_grad(optim_optimizer *optimizer, int64_t id, void *grad) {
    TRY(check_id(optimizer, id));
    return blame(replace_gradient(&optimizer->plan, id, grad, NULL), id,
                 optimizer->plan.records[id].name);
}

optim_status optim_set_rows(optim_optimizer *optimizer, int64_t id, const optim_rows *rows) {
    TRY(check_id(optimizer, id));
    return blame(replace_gradient(&optimizer->plan, id, NULL, rows), id,
                 optimizer->plan.records[id].name);
}

optim_status optim_set_data(optim_optimizer *optimizer, int64_t id, void *data) {
    TRY(check_id(optimizer, id));
    struct plan *plan = &optimizer->plan;
    struct slot *slot = &plan->engine.slots[id];
    struct record *record = &plan->records[id];
    const int64_t count = record->whole.count;
    if (data == record->whole.weights)
        return OPTIM_OK;
    TRY(blame(check_buffer("data", data, count, element_bytes(slot->layout, WEIGHTS)), id,
              record->name));
    TRY(blame(check_reach(plan, "data", data, count), id, record->name));
    TRY(plan_allow_reshaping(plan, "move weights"));
    point_at_weights(slot, record, data);
    plan->slots_changed = true;
    return OPTIM_OK;
}

optim_status optim_set_frozen(optim_optimizer *optimizer, int64_t id, bool frozen) {
    TRY(check_id(optimizer, id));
    struct plan *plan = &optimizer->plan;
    struct slot *slot = &plan->engine.slots[id];
    struct record *record = &plan->records[id];
    if (!frozen && !has_state(slot)) {
        TRY(plan_allow_reshaping(plan, "give a tensor its state"));
        TRY(blame(allocate_state(&plan->engine.heap, slot, record), id, record->name));
        plan->slots_changed = true;
    }
    plan->work_changed |= record->frozen != frozen;
    record->frozen = frozen;
    return OPTIM_OK;
}

optim_status optim_set_lr_scale(optim_optimizer *optimizer, int64_t id, double lr_scale) {
    TRY(check_id(optimizer, id));
    struct plan *plan = &optimizer->plan;
    TRY(blame(check_non_negative("lr_scale", lr_scale), id, plan->records[id].name));
    TRY(plan_allow_tuning(plan, "set lr_scale"));
    plan->engine.slots[id].lr_scale = lr_scale;
    return plan_publish(plan, (struct range){0}, (struct range){(int32_t)id, (int32_t)id + 1});
}

optim_status optim_get_tensor(const optim_optimizer *optimizer, int64_t id, optim_tensor *tensor) {
    TRY(check_id(optimizer, id));
    TRY(CHECK_STRUCT(tensor, optim_tensor));
    const struct slot *slot = &optimizer->plan.engine.slots[id];
    const struct record *record = &optimizer->plan.records[id];
    *tensor = (optim_tensor){OPTIM_TENSOR_INIT,
                             .name = record->name,
                             .data = record->whole.weights,
                             .grad = record->gradient.dense,
                             .count = record->whole.count,
                             .dtype = (optim_dtype)slot->layout.weights,
                             .grad_dtype = (optim_dtype)slot->layout.grad,
                             .master_format = (optim_master)slot->layout.master,
                             .moment1_format = (optim_format)slot->layout.moment1,
                             .moment2_format = (optim_format)slot->layout.moment2,
                             .noise_key = record->noise_key,
                             .first_element = record->first_element,
                             .sparsity = (optim_sparsity)slot->sparsity,
                             .row_width = slot->row_width,
                             .rows = has_rows(&record->gradient) ? &record->gradient.rows : NULL,
                             .group = slot->group,
                             .lr_scale = &slot->lr_scale,
                             .shape = record->shape,
                             .dims = record->dims,
                             .frozen = record->frozen,
                             .moment1 = slot->buffers.of[MOMENT1],
                             .moment2 = slot->buffers.of[MOMENT2],
                             .moment2_max = slot->buffers.of[MOMENT2_MAX],
                             .master = slot->buffers.of[MASTER],
                             .step = slot->step,
                             .row_steps = slot->row_steps};
    return OPTIM_OK;
}
