#include "core/step/ema_step.h"

#include "core/plan_private.h"

static optim_status move_averages(struct plan *plan, struct idle_tensors *idle) {
    TRY(plan->engine.device->backend->move_averages(&plan->engine, &plan->work, idle));
    idle->count = 0;
    return OPTIM_OK;
}

static optim_status add_idle(struct plan *plan, struct idle_tensors *idle, int32_t slot) {
    idle->slots[idle->count++] = slot;
    return idle->count == IDLE_AT_ONCE ? move_averages(plan, idle) : OPTIM_OK;
}

static bool is_updated(const struct plan *plan, int32_t slot) {
    return plan->host_tensors[slot].updated_in == plan->ema_step.number;
}

optim_status before_update_of(struct plan *plan, int32_t slot) {
    return is_updated(plan, slot) ? end_ema_step(plan) : OPTIM_OK;
}

optim_status before_updates(struct plan *plan) {
    for (int32_t i = 0; plan->ema_step.is_open && i < items_in(&plan->work); i++)
        TRY(before_update_of(plan, slot_of_item(&plan->work, i)));
    return OPTIM_OK;
}

void after_update_of(struct plan *plan, int32_t slot) {
    if (plan->totals.averages == 0)
        return;
    plan->host_tensors[slot].updated_in = plan->ema_step.number;
    plan->ema_step.is_open = true;
}

optim_status after_updates(struct plan *plan) {
    if (plan->totals.averages == 0)
        return OPTIM_OK;
    struct idle_tensors idle = {.if_skipped_alone = true};
    plan->ema_step.is_open = true;
    for (int32_t i = 0; i < items_in(&plan->work); i++) {
        const int32_t slot = slot_of_item(&plan->work, i);
        const struct device_tensor *tensor = &plan->engine.tensors[slot];
        after_update_of(plan, slot);
        if (is_clipped_alone(&plan->engine, slot) && has_ema(tensor) && !has_stamps(tensor))
            TRY(add_idle(plan, &idle, slot));
    }
    return idle.count > 0 ? move_averages(plan, &idle) : OPTIM_OK;
}

static void begin_next_step(struct plan *plan) {
    plan->ema_step = (struct ema_step){.number = plan->ema_step.number + 1};
}

optim_status end_ema_step(struct plan *plan) {
    if (!plan->ema_step.is_open)
        return OPTIM_OK;
    struct idle_tensors idle = {0};
    FOR_EACH_IN_TABLE (TENSORS_OF(plan), slot) {
        const struct device_tensor *tensor = &plan->engine.tensors[slot];
        if (has_ema(tensor) && (has_stamps(tensor) || !is_updated(plan, slot)))
            TRY(add_idle(plan, &idle, slot));
    }
    idle.all_have_started = !plan->ema_step.has_late_zeros;
    begin_next_step(plan);
    return move_averages(plan, &idle);
}

optim_status expect_unstarted_ema(struct plan *plan) {
    const struct device *device = plan->engine.device;
    struct control *control = control_of(&plan->engine);
    plan->ema_step.has_late_zeros = plan->ema_step.is_open;
    /* A new control block expects them. */
    return control ? device->backend->publish_value(device, &control->starts_ema, 1) : OPTIM_OK;
}

optim_status restart_ema_step(struct plan *plan) {
    begin_next_step(plan);
    return expect_unstarted_ema(plan);
}
