#include "core/state/formats.h"

#include <inttypes.h>
#include <string.h>

#include "base/check.h"

#define CHECK_ROW(id, name, bits, dtype, block, traits, under_amsgrad, ...)                        \
    _Static_assert((int)(id) < FIRST_MASTER && (int)(id) != OPTIM_FORMAT_NONE,                     \
                   name ": its id must be free, and below FIRST_MASTER");                          \
    _Static_assert((bits) == 4 || (bits) == 8 || (bits) == 16 || (bits) == 32,                     \
                   name ": a code has 4, 8, 16 or 32 bits");                                       \
    _Static_assert((block) == BLOCK_ELEMENTS ||                                                    \
                       ((block) == 1 && (bits) >= 8 && !((traits) & (BASES | RELATIVE))),          \
                   name ": its block must be BLOCK_ELEMENTS");                                     \
    _Static_assert(MOMENT_FORMATS & ~FORMATS_WITH_FACTORS & 1 << (under_amsgrad), name             \
                   ": under AMSGrad it needs a row without FACTOR, or the maximum would decay");   \
    _Static_assert((bits) == 32 || (NOISY & (traits)), name ": a narrow moment must be NOISY");
EACH_MOMENT_FORMAT(CHECK_ROW)

enum { VALID_MOMENTS = 1 << OPTIM_FORMAT_DEFAULT | 1 << OPTIM_FORMAT_NONE | MOMENT_FORMATS };
_Static_assert((VALID_MOMENTS & (VALID_MOMENTS + 1)) == 0, "a new format takes the next number");

#define AS_NAME(id, name, ...) [id] = (name),
static const char *const format_names[FORMAT_COUNT] = {EACH_FORMAT(AS_NAME)};

const char *format_name(int format) {
    return format_names[format];
}

int format_named(const char *name, size_t length) {
    for (int format = 0; format < FORMAT_COUNT; format++)
        if (format_names[format] && strlen(format_names[format]) == length &&
            memcmp(format_names[format], name, length) == 0)
            return format;
    return 0;
}

/* The values of an enum have no gaps, so its last is the highest in the set. */
static int last_of(unsigned formats) {
    return 31 - __builtin_clz(formats);
}

static optim_status check_formats(optim_master master, optim_format moment1, optim_format moment2) {
    const int last_moment = last_of(VALID_MOMENTS);
    TRY(check_enum("master_format", "optim_master", (int)master,
                   last_of(MASTER_FORMATS) - FIRST_MASTER));
    TRY(check_enum("moment1_format", "optim_format", (int)moment1, last_moment));
    TRY(check_enum("moment2_format", "optim_format", (int)moment2, last_moment));
    if (moment2 == OPTIM_FORMAT_NONE)
        return FAIL(OPTIM_ERROR_INVALID, "moment2_format is OPTIM_FORMAT_NONE, but Adam needs v");
    if (is_one_of((int)moment1, MOMENT_FORMATS & ~MOMENT1_FORMATS))
        return FAIL(OPTIM_ERROR_INVALID, "moment1_format is %s, which holds only v",
                    format_name((int)moment1));
    if (is_one_of((int)moment2, MOMENT_FORMATS & ~MOMENT2_FORMATS))
        return FAIL(OPTIM_ERROR_INVALID, "moment2_format is %s, which holds only m",
                    format_name((int)moment2));
    return OPTIM_OK;
}

static optim_status check_sum_format(optim_format format) {
    TRY(check_enum("grad_sum_format", "optim_format", (int)format, last_of(VALID_MOMENTS)));
    if (format <= OPTIM_FORMAT_NONE)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_INVALID, "grad_sum_format is %s, which holds only moments",
                format_name((int)format));
}

static optim_status check_beta1_for(int moment1_format, const optim_config *config) {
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
    TRY(check_sum_format(config->grad_sum_format));
    return check_beta1_for((int)config->moment1_format, config);
}

static bool can_take_master(int dtype, optim_master master) {
    return master == OPTIM_MASTER_NONE || dtype == OPTIM_BF16 ||
           (dtype == OPTIM_F16 && is_one_of(MASTER_ID(master), F16_MASTERS));
}

static optim_status resolve_master(optim_master own, optim_master groups, struct layout *layout) {
    if (own && !can_take_master(layout->weights, own))
        return FAIL(OPTIM_ERROR_UNSUPPORTED, "master_format is %d, but the weights are not %s",
                    (int)own, can_take_master(OPTIM_F16, own) ? "16-bit" : "bf16");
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
    const bool cuts_blocks =
        is_one_of((int)groups, BLOCK_FORMATS) && given->row_width % BLOCK_ELEMENTS != 0;
    const bool takes_compact =
        given->dtype != OPTIM_F64 && given->count >= OPTIM_COMPACT_ELEMENTS && !cuts_blocks;
    if (!own && (takes_compact || groups == OPTIM_FORMAT_NONE))
        own = groups;
    return (uint8_t)(own ? own : OPTIM_FORMAT_FULL);
}

struct asked_formats formats_asked_for(const optim_tensor *given, const optim_config *config) {
    const uint8_t moment2 = resolve_moment(given, given->moment2_format, config->moment2_format);
    return (struct asked_formats){
        resolve_moment(given, given->moment1_format, config->moment1_format),
        moment2 == OPTIM_FORMAT_8BIT_AMSGRAD ? (uint8_t)OPTIM_FORMAT_8BIT : moment2,
        .is_lazy = given->sparsity >= OPTIM_SPARSE_LAZY, .gives_moment1 = given->moment1 != NULL};
}

bool has_slow_moment1(const optim_config *config) {
    return config->beta1 > OPTIM_SLOW_BETA1;
}

/* The even levels are finer where it counts. A slow m needs that since it is rounded so often in
 * the time that it remembers, and a lazy one since it has no factor. The caller's 8-bit codes keep
 * the meaning that the caller knows. */
static uint8_t moment1_format_under(const optim_config *config, struct asked_formats asked) {
    const bool is_linear = asked.moment1 == OPTIM_FORMAT_4BIT
                               ? has_slow_moment1(config)
                               : asked.moment1 == OPTIM_FORMAT_8BIT && !asked.gives_moment1 &&
                                     (has_slow_moment1(config) || asked.is_lazy);
    return is_linear ? (uint8_t)OPTIM_FORMAT_8BIT_LINEAR : asked.moment1;
}

static optim_status refuse_given_moment2(const optim_config *config, int given, int needed) {
    return FAIL(OPTIM_ERROR_UNSUPPORTED,
                "with%s amsgrad, moment2 must be %s, but the given one is %s: set moment2_format",
                config->amsgrad ? "" : "out", format_name(needed), format_name(given));
}

optim_status check_can_take(const optim_config *config, struct asked_formats asked,
                            bool gives_state) {
    if (gives_state &&
        format_bits(moment1_format_under(config, asked)) != format_bits(asked.moment1))
        return FAIL(OPTIM_ERROR_UNSUPPORTED,
                    "beta1 is %g, and above %g moment1 needs 8 bits, but the given one is %s: set "
                    "moment1_format",
                    config->beta1, OPTIM_SLOW_BETA1, format_name(asked.moment1));
    const int moment2 = moment2_format_under(config->amsgrad, asked.moment2);
    if (gives_state && format_bits(moment2) != format_bits(asked.moment2))
        return refuse_given_moment2(config, asked.moment2, moment2);
    return check_beta1_for(asked.moment1, config);
}

optim_status check_given_formats(const optim_tensor *given, const optim_config *config,
                                 struct layout layout) {
    const int named = resolve_moment(given, given->moment2_format, config->moment2_format);
    TRY(check_can_take(config, formats_asked_for(given, config), true));
    return named == layout.moment2 ? OPTIM_OK : refuse_given_moment2(config, named, layout.moment2);
}

optim_status check_whole_blocks(const char *field, int64_t value, struct layout layout) {
    if (!has_blocks(layout) || value % BLOCK_ELEMENTS == 0)
        return OPTIM_OK;
    const int format = is_one_of(layout.moment1, BLOCK_FORMATS) ? layout.moment1 : layout.moment2;
    return FAIL(OPTIM_ERROR_UNSUPPORTED,
                "%s is %" PRId64 ", but %s moments need a multiple of %d; bf16 ones take any",
                field, value, format_name(format), BLOCK_ELEMENTS);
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

    *layout = layout_under(config, formats_asked_for(given, config), *layout);
    if (layout->weights == OPTIM_F64 && has_compact_moments(*layout))
        return FAIL(OPTIM_ERROR_UNSUPPORTED, "f64 weights cannot have compact moments");
    TRY(check_beta1_for(layout->moment1, config));
    TRY(check_whole_blocks("row_width", given->row_width, *layout));
    return check_whole_blocks("first_element", given->first_element, *layout);
}

optim_status resolve_sum_format(const optim_tensor *given, const optim_config *config,
                                uint8_t *format) {
    const optim_format own = given->grad_sum_format, asked = own ? own : config->grad_sum_format;
    *format = 0;
    TRY(check_sum_format(own));
    if (!asked || asked == OPTIM_FORMAT_NONE || (!own && given->sparsity != OPTIM_DENSE))
        return OPTIM_OK;
    if (given->sparsity != OPTIM_DENSE)
        return FAIL(OPTIM_ERROR_UNSUPPORTED, "a sparse tensor cannot have a grad_sum_format");
    if (given->dtype == OPTIM_F64 && own > OPTIM_FORMAT_FULL)
        return FAIL(OPTIM_ERROR_UNSUPPORTED, "f64 weights cannot have a compact grad_sum_format");
    const bool is_small = asked == OPTIM_FORMAT_8BIT && given->count < OPTIM_COMPACT_ELEMENTS;
    *format =
        (uint8_t)(given->dtype == OPTIM_F64 || (!own && is_small) ? OPTIM_FORMAT_FULL : asked);
    return OPTIM_OK;
}

struct layout layout_under(const optim_config *config, struct asked_formats asked,
                           struct layout layout) {
    layout.amsgrad = config->amsgrad;
    layout.averages_norm = config->max_norm_ratio > 0;
    layout.ema = config->ema_decay > 0;
    layout.moment1 = moment1_format_under(config, asked);
    layout.moment2 = moment2_format_under(config->amsgrad, asked.moment2);
    return layout;
}
