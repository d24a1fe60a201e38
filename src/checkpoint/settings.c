#include "checkpoint/settings.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/version.h"
#include "checkpoint/json.h"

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
    *bits = INFINITY_BITS;
    if (skip(at, "inf"))
        return true;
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

static bool is_left_out(const struct field *field, const void *settings) {
    return field->has_default && field_value(field, settings) == default_of(field);
}

bool has_added_settings(const struct field *fields, const void *settings) {
    for (const struct field *field = fields; field->name; field++)
        if (field->has_default && !is_left_out(field, settings))
            return true;
    return false;
}

void append_settings(struct text *text, const struct field *fields, const void *settings) {
    for (const struct field *field = fields; field->name; field++) {
        const uint64_t value = field_value(field, settings);
        if (is_left_out(field, settings))
            continue;
        append(text, "%c%s=", field == fields ? '"' : ' ', field->name);
        if (field->type == REAL)
            append_real(text, value);
        else
            append(text, "%" PRIu64, value);
    }
    append(text, "\"");
}

static bool scan_value(const char **at, enum field_type type, uint64_t *value) {
    static const uint64_t most[] = {[FLAG] = 1, [COUNT] = INT64_MAX, [WORD] = UINT64_MAX};
    return type == REAL ? scan_real(at, value) : scan_decimal(at, value) && *value <= most[type];
}

static optim_status lacks(const struct field *field) {
    return FAIL(OPTIM_ERROR_BAD_FILE, "the header has no valid %s", field->name);
}

/* To pass over a setting of a later release would be to resume another run than the saved one. */
static optim_status find_field(const char *name, size_t length, const struct field **field) {
    for (; (*field)->name; ++*field)
        if (strlen((*field)->name) == length && memcmp((*field)->name, name, length) == 0)
            return OPTIM_OK;
    char shown[QUOTED_BYTES + 2];
    (void)snprintf(shown, sizeof shown, "%.*s", (int)length, name);
    return FAIL(OPTIM_ERROR_UNSUPPORTED,
                "the file has the setting %s, which liboptim %s does not know", quote(shown).text,
                LIBRARY_VERSION);
}

optim_status parse_settings(const char *text, const struct field *fields, void *settings) {
    uint64_t found = 0; /* a bit for each field */
    while (*text) {
        const size_t length = strcspn(text, "= ");
        const struct field *field = fields;
        uint64_t value;
        TRY(find_field(text, length, &field));
        const uint64_t bit = UINT64_C(1) << (field - fields);
        text += length;
        if (found & bit || !skip(&text, "=") || !scan_value(&text, field->type, &value) ||
            (*text && !skip(&text, " ")))
            return lacks(field);
        set_field(field, settings, value);
        found |= bit;
    }
    for (const struct field *field = fields; field->name; field++, found >>= 1) {
        if (found & 1)
            continue;
        if (!field->has_default)
            return lacks(field);
        set_field(field, settings, default_of(field));
    }
    return OPTIM_OK;
}
