/* Noting what has changed in a plan, and catching up with it before a step.
 *
 * A few changed tensors are handled one by one. Once changes have piled up in proportion to the
 * plan's size, starting afresh is faster, and its cost is shared among them. */
#include "base/check.h"
#include "core/plan_private.h"

enum { SLOTS_FOR_EACH_CHANGE = 4 };

static void add_to_totals(struct plan *plan, int32_t slot, int64_t times) {
    const struct device_tensor *tensor = &plan->engine.tensors[slot];
    struct totals *totals = &plan->totals;
    totals->sparse_tensors += times * (tensor->sparsity != OPTIM_DENSE);
    totals->measurements += times * (tensor->measurement != NULL);
    if (!has_state(tensor))
        return;
    totals->averages += times * tensor->layout.ema;
    plan->engine.has_stamps |= has_stamps(tensor);
    if (tensor->sparsity == OPTIM_DENSE)
        totals->dense_chunks += times * chunks_in(tensor->count);
    if (plan->host_tensors[slot].owns_state)
        FOR_EACH_STATE (kind)
            totals->owned_bytes[row_of(kind)] += times * (int64_t)state_bytes(tensor, kind);
}

void plan_tensor_will_change(struct plan *plan, int32_t slot) {
    add_to_totals(plan, slot, -1);
}

void plan_tensor_changed(struct plan *plan, int32_t slot) {
    struct host_tensor *host = &plan->host_tensors[slot];
    add_to_totals(plan, slot, 1);
    host->indexing = NOT_INDEXED;
    if (host->is_in_changed || plan->stale.tables)
        return;
    host->is_in_changed = true;
    ((int32_t *)plan->stale.changed.memory)[plan->stale.changed_count++] = slot;
    plan->stale.changes_since_sort++;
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

static bool needs_room(const struct plan *plan) {
    return plan->stale.tables || plan->stale.changed_count > 0 ||
           plan->stale.known_groups != plan->engine.config_count;
}

static struct range below(struct range range, int32_t end) {
    return (struct range){range.first, (int32_t)lesser(range.end, end)};
}

optim_status plan_publish(struct plan *plan, struct range configs, struct range tensors) {
    struct engine *engine = &plan->engine;
    if (plan->stale.tables)
        return OPTIM_OK;
    if (plan->stale.values)
        configs = tensors = (struct range){0, INT32_MAX};
    const optim_status status = engine->device->backend->publish(
        engine, below(configs, plan->stale.known_groups), below(tensors, plan->stale.known_slots));
    plan->stale.values = status != OPTIM_OK;
    return status;
}

/* Room for every tensor, so that dense gradients can come and go without an allocation. */
static optim_status reserve_work(struct plan *plan) {
    struct heap *heap = &plan->engine.heap;
    const size_t count = (size_t)plan->engine.tensor_count;
    const size_t sparse_count = (size_t)plan->totals.sparse_tensors;
    TRY(heap_grow(heap, count * sizeof(struct slice), &plan->slice_storage));
    plan->work.slices = plan->slice_storage.memory;
    TRY(heap_grow(heap, (count + 1) * sizeof(int64_t), &plan->grain_storage));
    plan->work.grains_before = plan->grain_storage.memory;
    TRY(heap_grow(heap, (sparse_count + 1) * sizeof(struct sparse_item), &plan->sparse_storage));
    plan->work.sparse = plan->sparse_storage.memory;
    return plan_reserve_chunks(plan, lesser(plan->totals.dense_chunks, INT32_MAX));
}

static optim_status make_control(struct plan *plan) {
    struct engine *engine = &plan->engine;
    const struct control before_any_step = {
        .decision = {.grad_norm = (double)NAN, .clip = 1, .next_loss_scale = 1},
        .lr_multiplier = 1,
        .starts_ema = 1};
    TRY(heap_allocate(&engine->heap, ON_DEVICE, sizeof(struct control), &engine->control));
    const optim_status status =
        device_copy(engine->device, control_of(engine), &before_any_step, sizeof before_any_step);
    if (status != OPTIM_OK)
        heap_release(&engine->heap, ON_DEVICE, &engine->control);
    return status;
}

static optim_status start_afresh(struct plan *plan) {
    struct engine *engine = &plan->engine;
    plan->stale.tables = true;
    plan->totals = (struct totals){0};
    FOR_EACH_IN_TABLE (TENSORS_OF(plan), slot) {
        add_to_totals(plan, slot, 1);
        plan->host_tensors[slot].indexing = AMONG_SORTED;
        plan->host_tensors[slot].is_in_changed = false;
    }
    TRY(index_written_buffers(&engine->heap, TENSORS_OF(plan), &plan->written));
    TRY(reserve_work(plan));
    if (!engine->control.memory)
        TRY(make_control(plan));
    TRY(engine->device->backend->reserve(engine, NULL));
    plan->stale.tables = false;
    plan->stale.values = true;
    plan->stale.changes_since_sort = 0;
    return OPTIM_OK;
}

static optim_status take_changes(struct plan *plan) {
    struct engine *engine = &plan->engine;
    const struct changed_rows rows = {plan->stale.changed.memory, plan->stale.changed_count,
                                      plan->stale.known_groups};
    for (int32_t i = 0; i < rows.count; i++)
        TRY(index_changed_buffers(&engine->heap, TENSORS_OF(plan), &plan->written, rows.slots[i],
                                  &plan->host_tensors[rows.slots[i]].indexing));
    TRY(reserve_work(plan));
    const optim_status status = engine->device->backend->reserve(engine, &rows);
    plan->stale.tables = status != OPTIM_OK;
    for (int32_t i = 0; i < rows.count; i++)
        plan->host_tensors[rows.slots[i]].is_in_changed = false;
    return status;
}

optim_status plan_update_tables(struct plan *plan) {
    struct staleness *stale = &plan->stale;
    if (!needs_room(plan) && !stale->values)
        return OPTIM_OK;
    TRY(plan_allow_tuning(plan, "prepare a changed optimizer (call optim_prepare first)"));
    if (needs_room(plan)) {
        const bool piled_up =
            stale->changes_since_sort * SLOTS_FOR_EACH_CHANGE > plan->engine.tensor_count;
        TRY(stale->tables || piled_up ? start_afresh(plan) : take_changes(plan));
        stale->changed_count = 0;
        stale->known_groups = plan->engine.config_count;
        stale->known_slots = plan->engine.tensor_count;
        stale->work = true;
    }
    return plan_publish(plan, (struct range){0}, (struct range){0});
}
