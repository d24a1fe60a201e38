#include "checkpoint/settings.h"

#include <string.h>

#include "base/error.h"
#include "checkpoint/json.h"

#define FIELD(type, member, kind)                                                                  \
    { #member, offsetof(type, member), kind }

const struct field group_fields[] = {FIELD(optim_config, lr, REAL),
                                     FIELD(optim_config, beta1, REAL),
                                     FIELD(optim_config, beta2, REAL),
                                     FIELD(optim_config, eps, REAL),
                                     FIELD(optim_config, weight_decay, REAL),
                                     FIELD(optim_config, decoupled_decay, FLAG),
                                     FIELD(optim_config, amsgrad, FLAG),
                                     FIELD(optim_config, maximize, FLAG),
                                     FIELD(optim_config, eps_before_correction, FLAG),
                                     FIELD(optim_config, no_bias_correction, FLAG),
                                     FIELD(optim_config, seed, WORD),
                                     {0}};

const struct field tensor_fields[] = {FIELD(struct tensor_settings, count, COUNT),
                                      FIELD(struct tensor_settings, first_element, COUNT),
                                      FIELD(struct tensor_settings, group, COUNT),
                                      FIELD(struct tensor_settings, lr_scale, REAL),
                                      FIELD(struct tensor_settings, noise_key, WORD),
                                      FIELD(struct tensor_settings, frozen, FLAG),
                                      {0}};

const struct field scaling_fields[] = {FIELD(optim_loss_scaling, scale, REAL),
                                       FIELD(optim_loss_scaling, growth_factor, REAL),
                                       FIELD(optim_loss_scaling, backoff_factor, REAL),
                                       FIELD(optim_loss_scaling, growth_interval, COUNT),
                                       FIELD(optim_loss_scaling, good_steps, COUNT),
                                       {0}};

/* Doubles are hexadecimal, made from their bits: printf and strtod follow the locale. */
enum { FRACTION_BITS = 52, FRACTION_DIGITS = 13, BIAS = 1023 };

static void append_real(struct text *text, uint64_t bits) {
    const int biased = (int)(bits >> FRACTION_BITS & 0x7ff);
    append(text, "%s0x%d.%0*" PRIx64 "p%+d", bits >> 63 ? "-" : "", biased != 0, FRACTION_DIGITS,
           bits & ((UINT64_C(1) << FRACTION_BITS) - 1), (biased ? biased : 1) - BIAS);
}

static bool skip(const char **at, const char *word) {
    if (strncmp(*at, word, strlen(word)) != 0)
        return false;
    *at += strlen(word);
    return true;
}

static bool scan_real(const char **at, uint64_t *bits) {
    uint64_t fraction, size;
    const uint64_t sign = skip(at, "-");
    const bool normal = skip(at, "0x1.");
    if (!(normal || skip(at, "0x0.")) || !scan_hex(at, FRACTION_DIGITS, &fraction))
        return false;
    const bool below_one = skip(at, "p-");
    if (!(below_one || skip(at, "p+")) || !scan_decimal(at, &size) || size > BIAS)
        return false;
    const uint64_t biased = below_one ? BIAS - size : BIAS + size;
    *bits = sign << 63 | (normal ? biased : 0) << FRACTION_BITS | fraction;
    return normal ? biased != 0 : biased == 1;
}

/* A value is the low bytes of a word. */
static size_t bytes_of(const struct field *field) {
    return field->kind == FLAG ? sizeof(bool) : sizeof(uint64_t);
}

uint64_t field_value(const struct field *field, const void *settings) {
    uint64_t value = 0;
    memcpy(&value, (const char *)settings + field->offset, bytes_of(field));
    return value;
}

void append_settings(struct text *text, const struct field *fields, const void *settings) {
    for (const struct field *field = fields; field->name; field++) {
        const uint64_t value = field_value(field, settings);
        append(text, "%c%s=", field == fields ? '"' : ' ', field->name);
        if (field->kind == REAL)
            append_real(text, value);
        else
            append(text, "%" PRIu64, value);
    }
    append(text, "\"");
}

static bool scan_value(const char **at, enum kind kind, uint64_t *value) {
    static const uint64_t most[] = {[FLAG] = 1, [COUNT] = INT64_MAX, [WORD] = UINT64_MAX};
    return kind == REAL ? scan_real(at, value) : scan_decimal(at, value) && *value <= most[kind];
}

optim_status parse_settings(const char *text, const struct field *fields, void *settings) {
    for (const struct field *field = fields; field->name; field++) {
        uint64_t value;
        if (!skip(&text, field->name) || !skip(&text, "=") ||
            !scan_value(&text, field->kind, &value) ||
            !(field[1].name ? skip(&text, " ") : *text == '\0'))
            return FAIL(OPTIM_ERROR_BAD_FILE, "the header has no valid %s", field->name);
        memcpy((char *)settings + field->offset, &value, bytes_of(field));
    }
    return OPTIM_OK;
}
