#include "checkpoint/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/version.h"
#include "checkpoint/json.h"
#include "core/state/formats.h"

/* Doubles are hexadecimal, made from their bits: printf and strtod follow the locale. Infinity is
 * "inf". */
enum { FRACTION_BITS = 52, FRACTION_DIGITS = 13, BIAS = 1023 };

#define INFINITY_BITS (UINT64_C(0x7ff) << FRACTION_BITS)

static void append_real(struct text *text, uint64_t bits) {
    if (bits == INFINITY_BITS) {
        append(text, "inf");
        return;
    }
    const int biased = (int)(bits >> FRACTION_BITS & 0x7ff);
    const int exponent = (biased ? biased : 1) - BIAS;
    append(text, bits >> 63 ? "-" : "");
    append(text, biased ? "0x1." : "0x0.");
    append_hex(text, bits, FRACTION_DIGITS);
    append(text, exponent < 0 ? "p-" : "p+");
    append_decimal(text, (uint64_t)abs(exponent));
}

static bool scan_real(const char **at, uint64_t *bits) {
    uint64_t fraction, size;
    *bits = INFINITY_BITS;
    if (skip_word(at, "inf"))
        return true;
    const uint64_t sign = skip_word(at, "-");
    const bool normal = skip_word(at, "0x1.");
    if (!(normal || skip_word(at, "0x0.")) || !scan_hex(at, FRACTION_DIGITS, &fraction))
        return false;
    const bool below_one = skip_word(at, "p-");
    if (!(below_one || skip_word(at, "p+")) || !scan_decimal(at, &size) || size > BIAS)
        return false;
    const uint64_t biased = below_one ? BIAS - size : BIAS + size;
    *bits = sign << 63 | (normal ? biased : 0) << FRACTION_BITS | fraction;
    return normal ? biased != 0 : biased == 1;
}

void append_settings(struct text *text, const struct field *fields, const void *settings) {
    for (const struct field *field = fields; field->name; field++) {
        const uint64_t value = field_value(field, settings);
        if (field->is_optional && value == 0)
            continue;
        append(text, field == fields ? "\"" : " ");
        append(text, field->name);
        append(text, "=");
        if (field->type == REAL)
            append_real(text, value);
        else if (field->type == FORMAT)
            append(text, format_name((int)value));
        else
            append_decimal(text, value);
    }
    append(text, "\"");
}

static optim_status lacks(const struct field *field) {
    return FAIL(OPTIM_ERROR_BAD_FILE, "the header has no valid %s", field->name);
}

/* To pass over what a later release wrote would be to resume another run than the saved one. */
static optim_status unknown(const char *what, const char *name, size_t length) {
    char shown[QUOTED_BYTES + 2];
    (void)snprintf(shown, sizeof shown, "%.*s", (int)length, name);
    return FAIL(OPTIM_ERROR_UNSUPPORTED, "the file has the %s %s, which liboptim %s does not know",
                what, quote(shown).text, LIBRARY_VERSION);
}

static optim_status find_field(const char *name, size_t length, const struct field **field) {
    for (; (*field)->name; ++*field) {
        const char *end = name;
        if (skip_word(&end, (*field)->name) && end == name + length)
            return OPTIM_OK;
    }
    return unknown("setting", name, length);
}

static optim_status scan_format(const char **at, uint64_t *format) {
    const char *name = *at;
    const size_t length = strcspn(name, " ");
    *at += length;
    *format = (uint64_t)format_named(name, length);
    return *format ? OPTIM_OK : unknown("format", name, length);
}

static optim_status scan_value(const char **at, const struct field *field, uint64_t *value) {
    static const uint64_t most[] = {[FLAG] = 1, [COUNT] = INT64_MAX, [WORD] = UINT64_MAX};
    if (field->type == FORMAT)
        return scan_format(at, value);
    const bool is_valid = field->type == REAL
                              ? scan_real(at, value)
                              : scan_decimal(at, value) && *value <= most[field->type];
    return is_valid ? OPTIM_OK : lacks(field);
}

optim_status parse_settings(const char *text, const struct field *fields, void *settings) {
    uint64_t found = 0; /* a bit for each field */
    while (*text) {
        const size_t length = strcspn(text, "= ");
        const struct field *field = fields;
        uint64_t value = 0;
        TRY(find_field(text, length, &field));
        const uint64_t bit = UINT64_C(1) << (field - fields);
        text += length;
        if (found & bit || !skip_word(&text, "="))
            return lacks(field);
        TRY(scan_value(&text, field, &value));
        if (*text && !skip_word(&text, " "))
            return lacks(field);
        set_field(field, settings, value);
        found |= bit;
    }
    for (const struct field *field = fields; field->name; field++, found >>= 1) {
        if (found & 1)
            continue;
        if (!field->is_optional)
            return lacks(field);
        set_field(field, settings, 0);
    }
    return OPTIM_OK;
}
