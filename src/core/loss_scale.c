/* The loss scale that an optimizer manages. */
#include <inttypes.h>

#include "base/check.h"
#include "core/hyperparameters.h"
#include "core/optimizer.h"
#include "core/step.h"

optim_status optim_loss_scaling_defaults(optim_loss_scaling *scaling) {
    TRY(CHECK_STRUCT(scaling, optim_loss_scaling));
    *scaling = (optim_loss_scaling)OPTIM_LOSS_SCALING_DEFAULTS;
    return OPTIM_OK;
}

static optim_status start_scaling(struct plan *plan, const optim_loss_scaling *scaling) {
    struct control *control = control_of(&plan->engine);
    TRY(check_scaling(scaling));
    if (plan->options.loss_scale)
        return FAIL(OPTIM_ERROR_INVALID, "the step options already give a loss_scale");
    const struct managed_scale managed = {scaling->good_steps, (float)scaling->scale};
    const double reported = (double)managed.scale;
    TRY(plan_copy(plan, &control->managed, &managed, sizeof managed));
    TRY(plan_copy(plan, &control->decision.next_loss_scale, &reported, sizeof reported));
    plan->scaling = (struct scaling_policy){scaling->growth_factor, scaling->backoff_factor,
                                            scaling->growth_interval};
    return OPTIM_OK;
}

optim_status optim_set_loss_scaling(optim_optimizer *optimizer, const optim_loss_scaling *scaling) {
    REQUIRE(optimizer);
    struct plan *plan = &optimizer->plan;
    if (scaling)
        TRY(start_scaling(plan, scaling));
    plan->manages_scale = scaling != NULL;
    plan->awaits_finish = false;
    plan_update_settings(plan);
    return OPTIM_OK;
}

static optim_status check_managed(const optim_optimizer *optimizer) {
    REQUIRE(optimizer);
    if (!optimizer->plan.manages_scale)
        return FAIL(OPTIM_ERROR_NOT_FOUND, "the optimizer manages no loss scale");
    return OPTIM_OK;
}

optim_status optim_get_loss_scaling(optim_optimizer *optimizer, optim_loss_scaling *scaling) {
    TRY(check_managed(optimizer));
    TRY(CHECK_STRUCT(scaling, optim_loss_scaling));
    const struct plan *plan = &optimizer->plan;
    struct managed_scale managed;
    TRY(plan_copy(plan, &managed, &control_of(&plan->engine)->managed, sizeof managed));
    scaling->scale = (double)managed.scale;
    scaling->growth_factor = plan->scaling.growth_factor;
    scaling->backoff_factor = plan->scaling.backoff_factor;
    scaling->growth_interval = plan->scaling.growth_interval;
    scaling->good_steps = managed.good_steps;
    return OPTIM_OK;
}

optim_status optim_get_loss_scale_address(optim_optimizer *optimizer, const float **address) {
    TRY(check_managed(optimizer));
    REQUIRE(address);
    *address = optimizer->plan.work.settings.loss_scale;
    return OPTIM_OK;
}
