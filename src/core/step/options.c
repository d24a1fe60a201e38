#include "core/step/options.h"

#include "base/check.h"
#include "core/hyperparameters.h"
#include "core/optimizer_private.h"
#include "core/tensors/ownership.h"

/* Works out the settings that a step takes, after a change to the options or the managed scale. */
static void update_settings(optim_optimizer *opt) {
    struct step_settings *settings = &opt->work.settings;
    if (settings->zero_grad != opt->options.zero_grad)
        mark_stale(opt, STALE_WORK);
    *settings = opt->options;
    /* Through the norm, one bad gradient would reach every weight. */
    settings->check_finite |= settings->max_grad_norm > 0 && isfinite(settings->max_grad_norm);
    if (opt->manages_scale) {
        settings->loss_scale = &control_of(&opt->view)->managed.scale;
        settings->check_finite = true;
    }
}

static optim_status check_options(const optim_optimizer *opt, const optim_step_options *options) {
    TRY(check_callers_scalar(opt, "skip", options->skip, sizeof *options->skip));
    TRY(check_callers_scalar(opt, "loss_scale", options->loss_scale, sizeof *options->loss_scale));
    TRY(check_callers_scalar(opt, "grad_multiplier", options->grad_multiplier, sizeof(double)));
    if (isnan(options->max_grad_norm) || options->max_grad_norm < 0)
        return FAIL(OPTIM_ERROR_INVALID, "max_grad_norm is %g, but must be at least 0",
                    options->max_grad_norm);
    if (options->loss_scale && opt->manages_scale)
        return FAIL(OPTIM_ERROR_INVALID,
                    "loss_scale is given, but the optimizer manages the scale");
    return OPTIM_OK;
}

optim_status set_step_options(optim_optimizer *opt, const optim_step_options *options) {
    TRY(check_options(opt, options));
    opt->options = (struct step_settings){.skip = options->skip,
                                          .loss_scale = options->loss_scale,
                                          .grad_multiplier = options->grad_multiplier,
                                          .max_grad_norm = options->max_grad_norm,
                                          .check_finite = options->check_finite,
                                          .zero_grad = options->zero_grad};
    update_settings(opt);
    return OPTIM_OK;
}

const struct step_settings *step_options_of(const optim_optimizer *opt) {
    return &opt->options;
}

static optim_status start_scaling(optim_optimizer *opt, const optim_loss_scaling *scaling) {
    struct control *control = control_of(&opt->view);
    TRY(check_scaling(scaling));
    if (opt->options.loss_scale)
        return FAIL(OPTIM_ERROR_INVALID, "the step options already give a loss_scale");
    const struct managed_scale managed = {scaling->good_steps, (float)scaling->scale};
    const double reported = (double)managed.scale;
    TRY(device_copy(opt->view.device, &control->managed, &managed, sizeof managed));
    TRY(device_copy(opt->view.device, &control->decision.next_loss_scale, &reported,
                    sizeof reported));
    opt->scaling = (struct scaling_policy){scaling->growth_factor, scaling->backoff_factor,
                                           scaling->growth_interval};
    return OPTIM_OK;
}

optim_status set_loss_scaling(optim_optimizer *opt, const optim_loss_scaling *scaling) {
    if (scaling)
        TRY(start_scaling(opt, scaling));
    opt->manages_scale = scaling != NULL;
    opt->awaits_finish = false;
    update_settings(opt);
    return OPTIM_OK;
}

bool manages_loss_scale(const optim_optimizer *opt) {
    return opt->manages_scale;
}

bool loss_scale_is_behind(const optim_optimizer *opt) {
    return opt->manages_scale && opt->awaits_finish;
}

static optim_status check_managed(const optim_optimizer *opt) {
    return opt->manages_scale ? OPTIM_OK
                              : FAIL(OPTIM_ERROR_NOT_FOUND, "the optimizer manages no loss scale");
}

optim_status get_loss_scaling(const optim_optimizer *opt, optim_loss_scaling *scaling) {
    struct managed_scale managed;
    TRY(check_managed(opt));
    TRY(device_copy(opt->view.device, &managed, &control_of(&opt->view)->managed, sizeof managed));
    *scaling = (optim_loss_scaling){.size = sizeof *scaling,
                                    .scale = (double)managed.scale,
                                    .growth_factor = opt->scaling.growth_factor,
                                    .backoff_factor = opt->scaling.backoff_factor,
                                    .growth_interval = opt->scaling.growth_interval,
                                    .good_steps = managed.good_steps};
    return OPTIM_OK;
}

optim_status get_loss_scale_address(const optim_optimizer *opt, const float **address) {
    TRY(check_managed(opt));
    *address = opt->work.settings.loss_scale;
    return OPTIM_OK;
}
