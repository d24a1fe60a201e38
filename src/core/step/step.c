#include "core/step/step.h"

#include "base/check.h"
#include "core/plan_private.h"
#include "core/step/each_tensor.h"
#include "core/step/ema_step.h"
#include "core/step/work.h"

static optim_status check_input_overlap(const struct plan *plan, const char *field,
                                        const void *memory, size_t bytes) {
    TRY(check_argument_overlap(TENSORS_OF(plan), &plan->written, field, memory, bytes));
    return plan->work.settings.zero_grad
               ? check_argument_overlap(TENSORS_OF(plan), &plan->zeroed, field, memory, bytes)
               : OPTIM_OK;
}

/* A step reads these while it writes, and each thread of a GPU must find the same values. */
static optim_status check_inputs(const struct plan *plan, const optim_measurement *measurement) {
    const struct step_settings *options = &plan->options;
    TRY(check_input_overlap(plan, "skip", options->skip, sizeof *options->skip));
    TRY(check_input_overlap(plan, "loss_scale", options->loss_scale, sizeof *options->loss_scale));
    TRY(check_input_overlap(plan, "grad_multiplier", options->grad_multiplier, sizeof(double)));
    return check_input_overlap(plan, "measurement", measurement, sizeof *measurement);
}

/* All that can be done without another rank, and before anything changes. */
static optim_status get_ready(struct plan *plan, const struct call *call) {
    const optim_measurement *measurement = call->kind == MEASURING ? call->measured : call->given;
    if (call->kind == PREPARING) {
        TRY(list_all_work(plan));
        return prepare_each_tensor(plan);
    }
    if (call->kind == MEASURING)
        REQUIRE(measurement);
    if (call->kind == APPLYING && !measurement)
        TRY(refuse_without_measurement(plan));
    TRY(check_scalar(plan->engine.device, "measurement", measurement, sizeof(double)));
    TRY(plan_check_whole(plan));
    TRY(list_work(plan, call->ids, call->id_count));
    plan->work.settings.tensor_count = items_in(&plan->work);
    TRY(check_inputs(plan, measurement));
    TRY(prepare_each_tensor(plan));
    if (call->given)
        TRY(check_measured(plan));
    TRY(plan_begin(plan, &plan->work));
    return updates(call) ? before_updates(plan) : OPTIM_OK;
}

static optim_status run_alone(struct plan *plan, const struct call *call) {
    if (call->measured) {
        TRY(plan_measure(plan, &plan->work, call->add, call->measured));
        note_measured(plan);
    }
    return updates(call) ? plan_apply(plan, &plan->work, measurement_for(call)) : OPTIM_OK;
}

static optim_status end_step(struct plan *plan) {
    TRY(end_ema_step(plan));
    plan->step_has_ended = true;
    return OPTIM_OK;
}

optim_status plan_run(struct plan *plan, struct call call) {
    optim_status status = get_ready(plan, &call);
    if (status == OPTIM_OK && updates(&call) && !call.given &&
        (needs_measurement(&plan->work.settings) || needs_each_norm(plan)))
        call.measured = &control_of(&plan->engine)->measurement;
    if (is_sharded(&plan->ranks))
        status = plan->ranks.ops->run(plan->ranks.sharder, &call, status);
    else if (status == OPTIM_OK && call.kind != PREPARING)
        status = run_alone(plan, &call);
    if (status != OPTIM_OK || !updates(&call))
        return status;
    plan->awaits_finish = true;
    note_updated(plan);
    TRY(after_updates(plan));
    return call.id_count == OPTIM_ALL_TENSORS ? end_step(plan) : OPTIM_OK;
}

static optim_status finish(struct plan *plan) {
    if (!plan->manages_scale)
        return OPTIM_OK;
    if (!plan->awaits_finish)
        return FAIL(OPTIM_ERROR_INVALID, "there has been no optim_apply since the last step ended");
    TRY(plan->engine.device->backend->finish(&plan->engine, &plan->scaling));
    plan->awaits_finish = false;
    return OPTIM_OK;
}

optim_status plan_finish(struct plan *plan) {
    TRY(plan_check_whole(plan));
    /* What can fail comes before the scale changes. */
    TRY(plan->ema_step.is_open ? plan_update_tables(plan) : OPTIM_OK);
    TRY(finish(plan));
    return end_step(plan);
}

optim_status plan_step(struct plan *plan) {
    TRY(plan_run(plan, (struct call){.kind = STEPPING, .id_count = OPTIM_ALL_TENSORS}));
    return finish(plan);
}

optim_status refuse_without_measurement(const struct plan *plan) {
    if (!needs_measurement(&plan->work.settings))
        return OPTIM_OK;
    const char *asker = plan->options.check_finite ? "check_finite" : "max_grad_norm";
    return FAIL(OPTIM_ERROR_UNSUPPORTED,
                "%s needs a measurement of all gradients, and this call has none",
                plan->manages_scale ? "a managed loss scale" : asker);
}

optim_status plan_get_report(const struct plan *plan, optim_report *report) {
    struct control control;
    TRY(device_copy(plan->engine.device, &control, control_of(&plan->engine), sizeof control));
    if (is_sharded(&plan->ranks))
        TRY(plan->ranks.ops->check_exchanges(plan->ranks.sharder));
    const struct decision decision = control.decision;
    *report = (optim_report){OPTIM_REPORT_INIT,
                             .grad_norm = decision.grad_norm,
                             .clip = decision.clip,
                             .loss_scale = decision.next_loss_scale,
                             .skip_reasons = decision.skip_reasons,
                             .skipped = decision.skip_reasons != 0,
                             .tensors_clipped = (int64_t)control.tensors_clipped,
                             .tensors_skipped = (int64_t)control.tensors_skipped};
    if (!report->skipped)
        report->tensors_updated = (int64_t)decision.tensor_count - control.newly_skipped;
    return OPTIM_OK;
}
