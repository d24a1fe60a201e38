#include "core/step.h"

#include "base/check.h"
#include "core/optimizer.h"
#include "core/overlap.h"
#include "core/work.h"

/* Each block of a GPU reads these for itself, so all must find the same values. */
static optim_status check_inputs(const struct plan *plan, const optim_measurement *measurement) {
    const struct step_settings *options = &plan->options;
    TRY(check_input_overlap(plan, "skip", options->skip, sizeof *options->skip));
    TRY(check_input_overlap(plan, "loss_scale", options->loss_scale, sizeof *options->loss_scale));
    TRY(check_input_overlap(plan, "grad_multiplier", options->grad_multiplier, sizeof(double)));
    return check_input_overlap(plan, "measurement", measurement, sizeof *measurement);
}

static optim_status check_scalar(const struct plan *plan, const char *field, const void *scalar,
                                 int bytes) {
    TRY(check_optional_buffer(field, scalar, 1, bytes));
    return check_pointer(plan->engine.device, field, scalar, 1);
}

/* All that can be done without another rank, and before anything changes. */
static optim_status get_ready(struct plan *plan, const struct call *call) {
    const optim_measurement *measurement = call->kind == MEASURING ? call->measured : call->given;
    if (call->kind == PREPARING)
        return list_all_work(plan);
    if (call->kind == MEASURING)
        REQUIRE(measurement);
    if (call->kind == APPLYING && !measurement)
        TRY(refuse_without_measurement(plan));
    TRY(check_scalar(plan, "measurement", measurement, sizeof(double)));
    TRY(plan_check_not_partly_loaded(plan));
    TRY(list_work(plan, call->ids, call->id_count));
    TRY(check_inputs(plan, measurement));
    return plan_begin(plan, &plan->work);
}

static optim_status run_alone(struct plan *plan, const struct call *call) {
    if (call->measured)
        TRY(plan_measure(plan, &plan->work, call->add, call->measured));
    return updates(call) ? plan_apply(plan, &plan->work, measurement_for(call)) : OPTIM_OK;
}

static optim_status run(struct plan *plan, struct call call) {
    optim_status status = get_ready(plan, &call);
    if (status == OPTIM_OK && call.kind == STEPPING && needs_measurement(&plan->work.settings))
        call.measured = &control_of(&plan->engine)->measurement;
    if (plan->ranks.ops)
        status = plan->ranks.ops->run(plan, &call, status);
    else if (status == OPTIM_OK && call.kind != PREPARING)
        status = run_alone(plan, &call);
    plan->awaits_finish |= status == OPTIM_OK && updates(&call);
    return status;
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

optim_status plan_step(struct plan *plan) {
    TRY(run(plan, (struct call){.kind = STEPPING, .id_count = OPTIM_ALL_TENSORS}));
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

optim_status optim_prepare(optim_optimizer *optimizer) {
    REQUIRE(optimizer);
    return run(&optimizer->plan, (struct call){.kind = PREPARING, .id_count = OPTIM_ALL_TENSORS});
}

optim_status optim_step(optim_optimizer *optimizer) {
    REQUIRE(optimizer);
    return plan_step(&optimizer->plan);
}

optim_status optim_measure(optim_optimizer *optimizer, const int64_t *ids, int64_t id_count,
                           bool add, optim_measurement *measurement) {
    REQUIRE(optimizer);
    return run(&optimizer->plan, (struct call){.kind = MEASURING,
                                               .ids = ids,
                                               .id_count = id_count,
                                               .measured = measurement,
                                               .add = add});
}

optim_status optim_apply(optim_optimizer *optimizer, const int64_t *ids, int64_t id_count,
                         const optim_measurement *measurement) {
    REQUIRE(optimizer);
    return run(
        &optimizer->plan,
        (struct call){.kind = APPLYING, .ids = ids, .id_count = id_count, .given = measurement});
}

optim_status optim_finish(optim_optimizer *optimizer) {
    REQUIRE(optimizer);
    TRY(plan_check_not_partly_loaded(&optimizer->plan));
    return finish(&optimizer->plan);
}

void plan_update_settings(struct plan *plan) {
    struct step_settings *settings = &plan->work.settings;
    plan->work_changed |= settings->zero_grad != plan->options.zero_grad;
    *settings = plan->options;
    if (plan->manages_scale) {
        settings->loss_scale = &control_of(&plan->engine)->managed.scale;
        settings->check_finite = true;
    }
}

static optim_status check_options(const struct plan *plan, const optim_step_options *options) {
    TRY(CHECK_STRUCT(options, optim_step_options));
    TRY(check_scalar(plan, "skip", options->skip, sizeof *options->skip));
    TRY(check_scalar(plan, "loss_scale", options->loss_scale, sizeof *options->loss_scale));
    TRY(check_scalar(plan, "grad_multiplier", options->grad_multiplier, sizeof(double)));
    if (isnan(options->max_grad_norm) || options->max_grad_norm < 0)
        return FAIL(OPTIM_ERROR_INVALID, "max_grad_norm is %g, but must be at least 0",
                    options->max_grad_norm);
    if (options->loss_scale && plan->manages_scale)
        return FAIL(OPTIM_ERROR_INVALID,
                    "loss_scale is given, but the optimizer manages the scale");
    return OPTIM_OK;
}

optim_status plan_set_step_options(struct plan *plan, const optim_step_options *options) {
    const optim_step_options none = {OPTIM_STEP_OPTIONS_INIT};
    if (!options)
        options = &none;
    TRY(check_options(plan, options));
    plan->options = (struct step_settings){.skip = options->skip,
                                           .loss_scale = options->loss_scale,
                                           .grad_multiplier = options->grad_multiplier,
                                           .max_grad_norm = options->max_grad_norm,
                                           .check_finite = options->check_finite,
                                           .zero_grad = options->zero_grad};
    plan_update_settings(plan);
    return OPTIM_OK;
}

optim_status optim_set_step_options(optim_optimizer *optimizer, const optim_step_options *options) {
    REQUIRE(optimizer);
    return plan_set_step_options(&optimizer->plan, options);
}

optim_status plan_get_report(struct plan *plan, optim_report *report) {
    struct decision decision;
    TRY(plan_copy(plan, &decision, &control_of(&plan->engine)->decision, sizeof decision));
    report->grad_norm = decision.grad_norm;
    report->clip = decision.clip;
    report->loss_scale = decision.next_loss_scale;
    report->skip_reasons = decision.skip_reasons;
    report->skipped = decision.skip_reasons != 0;
    return OPTIM_OK;
}

optim_status optim_get_report(optim_optimizer *optimizer, optim_report *report) {
    REQUIRE(optimizer);
    TRY(CHECK_STRUCT(report, optim_report));
    return plan_get_report(&optimizer->plan, report);
}
