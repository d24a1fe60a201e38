#include "core/step/step.h"

#include "base/check.h"
#include "core/optimizer_private.h"
#include "core/step/each_tensor.h"
#include "core/step/ema_step.h"
#include "core/step/work.h"

static optim_status check_input_overlap(const optim_optimizer *opt, const char *field,
                                        const void *memory, size_t bytes) {
    TRY(check_argument_overlap(TENSORS_OF(opt), &opt->written, field, memory, bytes));
    return opt->work.settings.zero_grad
               ? check_argument_overlap(TENSORS_OF(opt), &opt->zeroed, field, memory, bytes)
               : OPTIM_OK;
}

/* A step reads these while it writes, and each thread of a GPU must find the same values. */
static optim_status check_inputs(const optim_optimizer *opt, const optim_measurement *measurement) {
    const struct step_settings *options = &opt->options;
    TRY(check_input_overlap(opt, "skip", options->skip, sizeof *options->skip));
    TRY(check_input_overlap(opt, "loss_scale", options->loss_scale, sizeof *options->loss_scale));
    TRY(check_input_overlap(opt, "grad_multiplier", options->grad_multiplier, sizeof(double)));
    return check_input_overlap(opt, "measurement", measurement, sizeof *measurement);
}

/* All that can be done without another rank, and before anything changes. */
static optim_status get_ready(optim_optimizer *opt, const struct call *call) {
    const optim_measurement *measurement = call->kind == MEASURING ? call->measured : call->given;
    if (call->kind == PREPARING) {
        TRY(list_all_work(opt));
        return prepare_each_tensor(opt);
    }
    if (call->kind == MEASURING)
        REQUIRE(measurement);
    if (call->kind == APPLYING && !measurement)
        TRY(refuse_without_measurement(opt));
    TRY(check_scalar(opt->view.device, "measurement", measurement, sizeof(double)));
    TRY(check_intact(opt));
    TRY(list_work(opt, call->ids, call->id_count));
    opt->work.settings.tensor_count = items_in(&opt->work);
    TRY(check_inputs(opt, measurement));
    TRY(prepare_each_tensor(opt));
    if (call->given)
        TRY(check_measured(opt));
    TRY(begin_work(opt, &opt->work));
    return updates(call) ? before_updates(opt) : OPTIM_OK;
}

static optim_status run_alone(optim_optimizer *opt, const struct call *call) {
    if (call->measured) {
        TRY(measure_work(opt, &opt->work, call->add, call->measured));
        note_measured(opt);
    }
    return updates(call) ? apply_work(opt, &opt->work, measurement_for(call)) : OPTIM_OK;
}

static optim_status end_step(optim_optimizer *opt) {
    TRY(end_ema_step(opt));
    opt->step_has_ended = true;
    return OPTIM_OK;
}

optim_status run_call(optim_optimizer *opt, struct call call) {
    optim_status status = get_ready(opt, &call);
    if (status == OPTIM_OK && updates(&call) && !call.given &&
        (needs_measurement(&opt->work.settings) || needs_each_norm(opt)))
        call.measured = &control_of(&opt->view)->measurement;
    if (is_sharded(&opt->ranks))
        status = opt->ranks.ops->run(opt->ranks.sharder, &call, status);
    else if (status == OPTIM_OK && call.kind != PREPARING)
        status = run_alone(opt, &call);
    if (status != OPTIM_OK || !updates(&call))
        return status;
    opt->awaits_finish = true;
    note_updated(opt);
    TRY(after_updates(opt));
    return call.id_count == OPTIM_ALL_TENSORS ? end_step(opt) : OPTIM_OK;
}

static optim_status finish(optim_optimizer *opt) {
    if (!opt->manages_scale)
        return OPTIM_OK;
    if (!opt->awaits_finish)
        return FAIL(OPTIM_ERROR_INVALID, "there has been no optim_apply since the last step ended");
    TRY(opt->view.device->backend->finish(&opt->view, &opt->scaling));
    opt->awaits_finish = false;
    return OPTIM_OK;
}

optim_status finish_step(optim_optimizer *opt) {
    TRY(check_intact(opt));
    /* What can fail comes before the scale changes. */
    TRY(opt->ema_step.is_open ? update_tables(opt) : OPTIM_OK);
    TRY(finish(opt));
    return end_step(opt);
}

optim_status take_step(optim_optimizer *opt) {
    TRY(run_call(opt, (struct call){.kind = STEPPING, .id_count = OPTIM_ALL_TENSORS}));
    return finish(opt);
}

optim_status refuse_without_measurement(const optim_optimizer *opt) {
    if (!needs_measurement(&opt->work.settings))
        return OPTIM_OK;
    const char *asker = opt->options.check_finite ? "check_finite" : "max_grad_norm";
    return FAIL(OPTIM_ERROR_UNSUPPORTED,
                "%s needs a measurement of all gradients, and this call has none",
                opt->manages_scale ? "a managed loss scale" : asker);
}

optim_status get_report(const optim_optimizer *opt, optim_report *report) {
    struct control control;
    TRY(device_copy(opt->view.device, &control, control_of(&opt->view), sizeof control));
    if (is_sharded(&opt->ranks))
        TRY(opt->ranks.ops->check_exchanges(opt->ranks.sharder));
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
