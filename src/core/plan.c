#include "core/plan.h"

#include "core/check.h"
#include "core/overlap.h"

void plan_init(struct plan *plan, const struct device *device) {
    *plan = (struct plan){.engine = {.device = device, .heap = {.device = device}},
                          .slots_changed = true};
}

void plan_release(struct plan *plan) {
    plan->engine.device->backend->forget(&plan->engine);
    struct block *blocks[] = {&plan->config_storage, &plan->slot_storage,
                              &plan->record_storage, &plan->written.storage,
                              &plan->work.items,     &plan->work.grains_before};
    for (size_t i = 0; i < sizeof blocks / sizeof(struct block *); i++)
        heap_release(&plan->engine.heap, ON_HOST, blocks[i]);
}

optim_status plan_reserve_configs(struct plan *plan, int64_t count) {
    TRY(check_count("the number of groups", count, INT32_MAX));
    TRY(heap_grow(&plan->engine.heap, (size_t)count * sizeof(optim_config), &plan->config_storage));
    plan->engine.configs = plan->config_storage.memory;
    return OPTIM_OK;
}

optim_status plan_reserve_slots(struct plan *plan, int64_t count) {
    struct heap *heap = &plan->engine.heap;
    TRY(check_count("the number of tensors", count, INT32_MAX - 1));
    TRY(heap_grow(heap, (size_t)count * sizeof(struct slot), &plan->slot_storage));
    plan->engine.slots = plan->slot_storage.memory;
    TRY(heap_grow(heap, (size_t)count * sizeof(struct record), &plan->record_storage));
    plan->records = plan->record_storage.memory;
    return OPTIM_OK;
}

/* Room for every tensor, so that gradients can come and go without an allocation. */
static optim_status reserve_work(struct plan *plan, struct work_storage *work) {
    struct heap *heap = &plan->engine.heap;
    const size_t count = (size_t)plan->engine.slot_count;
    TRY(heap_grow(heap, count * sizeof(struct work_item), &work->items));
    work->list.items = work->items.memory;
    TRY(heap_grow(heap, (count + 1) * sizeof(int64_t), &work->grains_before));
    work->list.grains_before = work->grains_before.memory;
    return OPTIM_OK;
}

static optim_status append_work(const struct plan *plan, struct work_list *work, int32_t id) {
    const struct record *record = &plan->records[id];
    const int64_t count = plan->engine.slots[id].count;
    if (!record->grad || record->frozen)
        return OPTIM_OK;
    TRY(check_grad_overlap(plan, id));
    if (chunks_in(count) > INT32_MAX - work->chunk_count)
        return blame(FAIL(OPTIM_ERROR_INVALID, "count takes the step past 2^44 elements"), id,
                     record->name);

    work->items[work->count] = (struct work_item){record->grad, id, work->chunk_count};
    work->grains_before[work->count + 1] = work->grains_before[work->count] + grains_in(count);
    work->chunk_count += (int32_t)chunks_in(count);
    work->count++;
    return OPTIM_OK;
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

optim_status plan_publish(struct plan *plan, struct range configs, struct range slots) {
    struct engine *engine = &plan->engine;
    if (plan->slots_changed)
        return OPTIM_OK;
    if (plan->unpublished) {
        configs = (struct range){0, engine->config_count};
        slots = (struct range){0, engine->slot_count};
    }
    const optim_status status = engine->device->backend->publish(engine, configs, slots);
    plan->unpublished = status != OPTIM_OK;
    return status;
}

optim_status plan_prepare(struct plan *plan) {
    if (plan->slots_changed || plan->unpublished)
        TRY(plan_allow_tuning(plan, "prepare a changed optimizer (call optim_prepare first)"));
    if (plan->slots_changed) {
        TRY(index_written_buffers(plan));
        TRY(reserve_work(plan, &plan->work));
        TRY(plan->engine.device->backend->reserve(&plan->engine));
        plan->slots_changed = false;
        plan->grads_changed = plan->unpublished = true;
    }
    if (plan->unpublished)
        TRY(plan_publish(plan, (struct range){0}, (struct range){0}));
    if (plan->grads_changed) {
        struct work_list *work = &plan->work.list;
        work->count = work->chunk_count = 0;
        for (int32_t id = 0; id < plan->engine.slot_count; id++)
            TRY(append_work(plan, work, id));
        plan->grads_changed = false;
    }
    return OPTIM_OK;
}

optim_status plan_step(struct plan *plan) {
    TRY(plan_prepare(plan));
    TRY(plan->engine.device->backend->apply(&plan->engine, &plan->work.list));
    plan->has_stepped = true;
    return OPTIM_OK;
}

optim_status plan_set_step_options(struct plan *plan, const optim_step_options *options) {
    struct step_settings settings = {0};
    if (options) {
        TRY(CHECK_STRUCT(options, optim_step_options));
        TRY(check_optional_buffer("skip", options->skip, 1, sizeof *options->skip));
        TRY(check_reach(plan, "skip", options->skip, 1));
        settings.skip = options->skip;
    }
    plan->engine.settings = settings;
    return OPTIM_OK;
}

optim_status plan_get_report(struct plan *plan, optim_report *report) {
    if (plan->has_stepped)
        TRY(plan->engine.device->backend->fetch_decision(&plan->engine));
    report->skipped = plan->engine.decision.skip;
    return OPTIM_OK;
}
