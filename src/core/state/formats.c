#include "core/state/formats.h"

#include <inttypes.h>

#include "base/check.h"

static optim_status check_formats(optim_master master, optim_format moment1, optim_format moment2) {
    TRY(check_enum("master_format", "optim_master", (int)master, OPTIM_MASTER_F32_STOCHASTIC));
    TRY(check_enum("moment1_format", "optim_format", (int)moment1, OPTIM_FORMAT_NONE));
    TRY(check_enum("moment2_format", "optim_format", (int)moment2, OPTIM_FORMAT_NONE));
    if (moment2 == OPTIM_FORMAT_NONE)
        return FAIL(OPTIM_ERROR_INVALID, "moment2_format is OPTIM_FORMAT_NONE, but Adam needs v");
    return OPTIM_OK;
}

optim_status check_beta1_for(int moment1_format, const optim_config *config) {
    if (moment1_format != OPTIM_FORMAT_NONE || !needs_moment1(config))
        return OPTIM_OK;
    if (config->device_beta1)
        return FAIL(OPTIM_ERROR_INVALID,
                    "device_beta1 is given, but moment1_format is OPTIM_FORMAT_NONE");
    return FAIL(OPTIM_ERROR_INVALID, "beta1 is %g, but moment1_format is OPTIM_FORMAT_NONE",
                config->beta1);
}

optim_status check_config_formats(const optim_config *config) {
    TRY(check_formats(config->master_format, config->moment1_format, config->moment2_format));
    return check_beta1_for((int)config->moment1_format, config);
}

static bool can_take_master(int dtype, optim_master master) {
    return master == OPTIM_MASTER_NONE || dtype == OPTIM_BF16 ||
           (dtype == OPTIM_F16 && master == OPTIM_MASTER_F32);
}

static optim_status resolve_master(optim_master own, optim_master groups, struct layout *layout) {
    if (own && !can_take_master(layout->weights, own))
        return FAIL(OPTIM_ERROR_UNSUPPORTED, "master_format is %d, but the weights are not %s",
                    (int)own, own == OPTIM_MASTER_F32 ? "16-bit" : "bf16");
    if (!own && can_take_master(layout->weights, groups))
        own = groups;
    if (!own && layout->weights == OPTIM_BF16)
        own = OPTIM_MASTER_SPLIT16;
    if (!own)
        own = layout->weights == OPTIM_F16 ? OPTIM_MASTER_F32 : OPTIM_MASTER_NONE;
    layout->master = (uint8_t)own;
    return OPTIM_OK;
}

/* Small tensors are mostly biases and norms, which are sensitive and would save little. */
static uint8_t resolve_moment(const optim_tensor *given, optim_format own, optim_format groups) {
    const bool cuts_blocks = groups == OPTIM_FORMAT_8BIT && given->row_width % BLOCK_ELEMENTS != 0;
    const bool takes_compact =
        given->dtype != OPTIM_F64 && given->count >= OPTIM_COMPACT_ELEMENTS && !cuts_blocks;
    if (!own && (takes_compact || groups == OPTIM_FORMAT_NONE))
        own = groups;
    return (uint8_t)(own ? own : OPTIM_FORMAT_FULL);
}

uint8_t requested_moment2(const optim_tensor *given, const optim_config *config) {
    return resolve_moment(given, given->moment2_format, config->moment2_format);
}

optim_status check_given_moment2(int format, const optim_config *config) {
    if (moment2_format_under(config->amsgrad, format) == format)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_UNSUPPORTED,
                "amsgrad needs a bf16 moment2, but the given one is 8-bit: set moment2_format");
}

optim_status check_whole_blocks(const char *field, int64_t value, struct layout layout) {
    if (!has_blocks(layout) || value % BLOCK_ELEMENTS == 0)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_UNSUPPORTED,
                "%s is %" PRId64 ", but 8-bit moments need a multiple of %d; bf16 ones take any",
                field, value, BLOCK_ELEMENTS);
}

optim_status resolve_layout(const optim_tensor *given, const optim_config *config,
                            struct layout *layout) {
    TRY(check_enum("dtype", "optim_dtype", (int)given->dtype, OPTIM_BF16));
    TRY(check_enum("grad_dtype", "optim_dtype", (int)given->grad_dtype, OPTIM_BF16));
    TRY(check_formats(given->master_format, given->moment1_format, given->moment2_format));
    layout->weights = (uint8_t)(given->dtype ? given->dtype : OPTIM_F32);
    layout->grad = given->grad_dtype ? (uint8_t)given->grad_dtype : layout->weights;
    if ((layout->weights == OPTIM_F64) != (layout->grad == OPTIM_F64))
        return FAIL(OPTIM_ERROR_UNSUPPORTED, "only one of dtype and grad_dtype is f64");
    TRY(resolve_master(given->master_format, config->master_format, layout));

    layout->moment1 = resolve_moment(given, given->moment1_format, config->moment1_format);
    layout->moment2 = requested_moment2(given, config);
    *layout = layout_under(config, *layout);
    if (layout->weights == OPTIM_F64 && has_compact_moments(*layout))
        return FAIL(OPTIM_ERROR_UNSUPPORTED, "f64 weights cannot have bf16 or 8-bit moments");
    TRY(check_beta1_for(layout->moment1, config));
    TRY(check_whole_blocks("row_width", given->row_width, *layout));
    return check_whole_blocks("first_element", given->first_element, *layout);
}

struct layout layout_under(const optim_config *config, struct layout layout) {
    layout.amsgrad = config->amsgrad;
    layout.averages_norm = config->max_norm_ratio > 0;
    layout.ema = config->ema_decay > 0;
    layout.moment2 = moment2_format_under(config->amsgrad, layout.moment2);
    return layout;
}
