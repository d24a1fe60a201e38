#include "core/step/ema_step.h"

#include "core/optimizer_private.h"

static optim_status move_emas(optim_optimizer *opt, struct idle_tensors *idle) {
    TRY(opt->view.device->backend->move_emas(&opt->view, &opt->work, idle));
    idle->count = 0;
    return OPTIM_OK;
}

static optim_status add_idle(optim_optimizer *opt, struct idle_tensors *idle, int32_t slot) {
    idle->slots[idle->count++] = slot;
    return idle->count == IDLE_AT_ONCE ? move_emas(opt, idle) : OPTIM_OK;
}

static bool is_updated(const optim_optimizer *opt, int32_t slot) {
    return opt->host_tensors[slot].updated_in == opt->ema_step.number;
}

optim_status before_update_of(optim_optimizer *opt, int32_t slot) {
    return is_updated(opt, slot) ? end_ema_step(opt) : OPTIM_OK;
}

optim_status before_updates(optim_optimizer *opt) {
    for (int32_t i = 0; opt->ema_step.is_open && i < items_in(&opt->work); i++)
        TRY(before_update_of(opt, slot_of_item(&opt->work, i)));
    return OPTIM_OK;
}

void after_update_of(optim_optimizer *opt, int32_t slot) {
    if (opt->totals.emas == 0)
        return;
    opt->host_tensors[slot].updated_in = opt->ema_step.number;
    opt->ema_step.is_open = true;
}

optim_status after_updates(optim_optimizer *opt) {
    if (opt->totals.emas == 0)
        return OPTIM_OK;
    struct idle_tensors idle = {.if_skipped_alone = true};
    opt->ema_step.is_open = true;
    for (int32_t i = 0; i < items_in(&opt->work); i++) {
        const int32_t slot = slot_of_item(&opt->work, i);
        const struct device_tensor *tensor = &opt->view.tensors[slot];
        after_update_of(opt, slot);
        if (is_clipped_alone(&opt->view, slot) && has_ema(tensor) && !has_stamps(tensor))
            TRY(add_idle(opt, &idle, slot));
    }
    return idle.count > 0 ? move_emas(opt, &idle) : OPTIM_OK;
}

static void begin_next_step(optim_optimizer *opt) {
    opt->ema_step = (struct ema_step){.number = opt->ema_step.number + 1};
}

optim_status end_ema_step(optim_optimizer *opt) {
    if (!opt->ema_step.is_open)
        return OPTIM_OK;
    struct idle_tensors idle = {0};
    FOR_EACH_IN_TABLE (TENSORS_OF(opt), slot) {
        const struct device_tensor *tensor = &opt->view.tensors[slot];
        if (has_ema(tensor) && (has_stamps(tensor) || !is_updated(opt, slot)))
            TRY(add_idle(opt, &idle, slot));
    }
    idle.all_have_started = !opt->ema_step.has_late_zeros;
    begin_next_step(opt);
    return move_emas(opt, &idle);
}

optim_status expect_unstarted_ema(optim_optimizer *opt) {
    const struct device *device = opt->view.device;
    struct control *control = control_of(&opt->view);
    opt->ema_step.has_late_zeros = opt->ema_step.is_open;
    /* A new control block expects them. */
    return control ? device->backend->publish_value(device, &control->starts_ema, 1) : OPTIM_OK;
}

optim_status restart_ema_step(optim_optimizer *opt) {
    begin_next_step(opt);
    return expect_unstarted_ema(opt);
}
