#include "core/hyperparameters.h"

#include <inttypes.h>

#include "base/check.h"
#include "core/state/formats.h"

static optim_status check_beta(const char *field, double value) {
    if (isfinite(value) && value >= 0 && value < 1)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_INVALID, "%s is %.15g, but must be at least 0 and below 1", field,
                value);
}

static optim_status check_clipping(const optim_config *config) {
    const double ratio = config->max_norm_ratio;
    if (!(config->max_tensor_norm >= 0))
        return FAIL(OPTIM_ERROR_INVALID, "max_tensor_norm is %g, but must be at least 0",
                    config->max_tensor_norm);
    /* With 1 or less, the average could only ever fall. */
    if (ratio != 0 && !(isfinite(ratio) && ratio > 1))
        return FAIL(OPTIM_ERROR_INVALID,
                    "max_norm_ratio is %.15g, but must be finite and above 1, or 0", ratio);
    return check_beta("norm_decay", config->norm_decay);
}

optim_status check_config(const optim_config *config) {
    TRY(check_non_negative("lr", config->lr));
    TRY(check_beta("beta1", config->beta1));
    TRY(check_beta("beta2", config->beta2));
    TRY(check_non_negative("eps", config->eps));
    TRY(check_non_negative("weight_decay", config->weight_decay));
    if ((unsigned)config->device_dtype > OPTIM_F64)
        return FAIL(OPTIM_ERROR_INVALID, "device_dtype is %d, but must be f32 or f64",
                    (int)config->device_dtype);
    TRY(check_clipping(config));
    TRY(check_beta("ema_decay", config->ema_decay));
    if (config->cautious_decay && !config->decoupled_decay)
        return FAIL(OPTIM_ERROR_INVALID, "cautious_decay needs decoupled_decay, as in AdamW");
    return check_config_formats(config);
}

optim_status check_group_config(const optim_config *config, int32_t group) {
    const optim_status status = check_config(config);
    if (status != OPTIM_OK)
        add_error_context("group %" PRId32, group);
    return status;
}

static optim_status check_within(const char *field, double value, double least, double most) {
    if (isfinite(value) && value >= least && value <= most)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_INVALID, "%s is %g, but must be from %g to %g", field, value, least,
                most);
}

optim_status check_scaling(const optim_loss_scaling *scaling) {
    TRY(check_within("scale", scaling->scale, (double)FLT_MIN, (double)FLT_MAX));
    TRY(check_within("growth_factor", scaling->growth_factor, 1, DBL_MAX));
    TRY(check_within("backoff_factor", scaling->backoff_factor, DBL_MIN, 1));
    if (scaling->growth_interval < 1)
        return FAIL(OPTIM_ERROR_INVALID, "growth_interval is %" PRId64 ", but must be at least 1",
                    scaling->growth_interval);
    return check_count("good_steps", scaling->good_steps, scaling->growth_interval - 1);
}
