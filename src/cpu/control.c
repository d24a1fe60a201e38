#include "cpu/control.h"

#include "base/error.h"
#include "fused/coefficients.h"
#include "fused/fp_mode.h"

optim_status cpu_unscaling_factor(const struct step_settings *settings, double *factor) {
    *factor = unscaling_factor(settings);
    if (!isnan(*factor))
        return OPTIM_OK;
    return FAIL(
        OPTIM_ERROR_INVALID,
        "loss_scale is %g and grad_multiplier is %g, but both must be finite, as must their "
        "quotient, and loss_scale above 0",
        loss_scale_of(settings), settings->grad_multiplier ? *settings->grad_multiplier : 1);
}

static optim_status check_groups(const struct backend_view *view) {
    const int32_t group = find_bad_group(view->configs, checked_groups(view));
    if (group < 0)
        return OPTIM_OK;
    const struct scheduled now = scheduled_now(&view->configs[group]);
    return FAIL(OPTIM_ERROR_INVALID,
                "group %d: lr is %g and the betas are %g and %g, but lr must be finite, and each "
                "beta at least 0 and below 1",
                group, now.lr, now.beta1, now.beta2);
}

/* These two are not inlined, so that none of their arithmetic moves across a change of mode. */

static __attribute__((noinline)) void advance(struct backend_view *view,
                                              const struct scaling_policy *policy) {
    advance_loss_scale(control_of(view), policy);
}

static __attribute__((noinline)) void count_with_factors(const struct backend_view *view,
                                                         const struct device_tensor *tensor) {
    count_step(tensor, view->configs);
}

void cpu_clip_tensors(struct backend_view *view, const struct work_list *work) {
    struct control *control = control_of(view);
    if (view->clipping_groups == 0 || control->decision.skip_reasons)
        return;
    for (int32_t item = 0; item < items_in(work); item++) {
        const int32_t slot = slot_of_item(work, item);
        if (!is_clipped_alone(view, slot))
            continue;
        if (is_skipped(view, slot)) {
            control->tensors_skipped++;
            control->newly_skipped++;
            continue;
        }
        const struct device_tensor *tensor = &view->tensors[slot];
        struct tensor_scratch *scratch = scratch_of(view, slot);
        struct decision own = control->decision;
        control->tensors_clipped +=
            clip_tensor(tensor, &view->configs[tensor->group], measurement_of(tensor, scratch),
                        &work->settings, &own);
        scratch->grad_factor = own.grad_factor;
    }
}

void cpu_count_step(const struct backend_view *view, const struct device_tensor *tensor) {
    if (!tensor->factors) {
        count_step(tensor, view->configs);
        return;
    }
    const fp_mode callers_mode = fp_mode_enter(false);
    count_with_factors(view, tensor);
    fp_mode_restore(&callers_mode);
}

optim_status cpu_decide(struct backend_view *view, const struct step_settings *settings,
                        const optim_measurement *measurement) {
    double factor = 0;
    TRY(cpu_unscaling_factor(settings, &factor));
    TRY(check_groups(view));
    struct control *control = control_of(view);
    control->decision = decide(settings, control->lr_multiplier, measurement, false);
    control->newly_skipped = 0;
    return OPTIM_OK;
}

optim_status cpu_finish(struct backend_view *view, const struct scaling_policy *policy) {
    const fp_mode callers_mode = fp_mode_enter(false);
    advance(view, policy);
    fp_mode_restore(&callers_mode);
    return OPTIM_OK;
}
