/* An optimizer's step, its phases and its options. */
#include "core/step/step.h"
#include "api/arguments.h"
#include "core/step/each_tensor.h"
#include "core/step/held.h"
#include "core/step/options.h"

optim_status optim_prepare(optim_optimizer *optimizer) {
    REQUIRE(optimizer);
    return prepare_step(optimizer);
}

optim_status optim_step(optim_optimizer *optimizer) {
    REQUIRE(optimizer);
    return take_step(optimizer);
}

optim_status optim_measure(optim_optimizer *optimizer, const int64_t *ids, int64_t id_count,
                           bool add, optim_measurement *measurement) {
    REQUIRE(optimizer);
    return measure_gradients(optimizer, ids, id_count, add, measurement);
}

optim_status optim_apply(optim_optimizer *optimizer, const int64_t *ids, int64_t id_count,
                         const optim_measurement *measurement) {
    REQUIRE(optimizer);
    return apply_gradients(optimizer, ids, id_count, measurement);
}

optim_status optim_finish(optim_optimizer *optimizer) {
    REQUIRE(optimizer);
    return finish_step(optimizer);
}

optim_status optim_apply_linear(optim_optimizer *optimizer, int64_t id,
                                const optim_linear *linear) {
    int32_t slot = 0;
    TRY(check_id(optimizer, id, &slot));
    TRY(CHECK_SIZE(optim_linear, linear));
    return apply_linear(optimizer, slot, linear);
}

optim_status optim_accumulate(optim_optimizer *optimizer, const int64_t *ids, int64_t id_count) {
    REQUIRE(optimizer);
    return accumulate_gradients(optimizer, ids, id_count);
}

optim_status optim_get_pass_count(const optim_optimizer *optimizer, int64_t id, int64_t *passes) {
    int32_t slot = 0;
    TRY(check_id(optimizer, id, &slot));
    REQUIRE(passes);
    return get_pass_count(optimizer, slot, passes);
}

optim_status optim_set_pass_count(optim_optimizer *optimizer, int64_t id, int64_t passes) {
    int32_t slot = 0;
    TRY(check_id(optimizer, id, &slot));
    return set_pass_count(optimizer, slot, passes);
}

optim_status optim_get_report(optim_optimizer *optimizer, optim_report *report) {
    REQUIRE(optimizer);
    TRY(CHECK_SIZE(optim_report, report));
    return get_report(optimizer, report);
}

optim_status optim_keep_grad_norms(optim_optimizer *optimizer, bool keep) {
    REQUIRE(optimizer);
    return keep_grad_norms(optimizer, keep);
}

optim_status optim_get_grad_norms(optim_optimizer *optimizer, const int64_t *ids, int64_t id_count,
                                  double *norms, bool *overflowed) {
    REQUIRE(optimizer);
    return get_grad_norms(optimizer, ids, id_count, norms, overflowed);
}

optim_status optim_set_step_options(optim_optimizer *optimizer, const optim_step_options *options) {
    REQUIRE(optimizer);
    TRY(CHECK_OPTIONAL_SIZE(optim_step_options, options));
    return set_step_options(optimizer, options ? options : &(optim_step_options){0});
}

optim_status optim_loss_scaling_defaults(optim_loss_scaling *scaling) {
    TRY(CHECK_SIZE(optim_loss_scaling, scaling));
    *scaling = (optim_loss_scaling)OPTIM_LOSS_SCALING_DEFAULTS;
    return OPTIM_OK;
}

optim_status optim_set_loss_scaling(optim_optimizer *optimizer, const optim_loss_scaling *scaling) {
    REQUIRE(optimizer);
    TRY(CHECK_OPTIONAL_SIZE(optim_loss_scaling, scaling));
    return set_loss_scaling(optimizer, scaling);
}

optim_status optim_get_loss_scaling(optim_optimizer *optimizer, optim_loss_scaling *scaling) {
    optim_loss_scaling ours;
    REQUIRE(optimizer);
    TRY(get_loss_scaling(optimizer, &ours));
    TRY(CHECK_SIZE(optim_loss_scaling, scaling));
    *scaling = ours;
    return OPTIM_OK;
}

optim_status optim_get_loss_scale_address(optim_optimizer *optimizer, const float **address) {
    const float *ours = NULL;
    REQUIRE(optimizer);
    TRY(get_loss_scale_address(optimizer, &ours));
    REQUIRE(address);
    *address = ours;
    return OPTIM_OK;
}
