#include "checkpoint/json.h"

#include <string.h>

#include "base/error.h"

enum {
    REPLACEMENT_CHARACTER = 0xfffd,
    MOST_DEPTH = 128 /* as in the reader of safetensors itself */
};

static optim_status lacks(const struct scanner *scanner, const char *wanted) {
    return FAIL(OPTIM_ERROR_BAD_FILE, "the header is damaged: expected %s at its byte %td", wanted,
                scanner->at - scanner->start);
}

static bool is_space(char byte) {
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

bool may_open_object(char byte) {
    return byte == '{' || is_space(byte);
}

static void skip_space(struct scanner *scanner) {
    while (is_space(*scanner->at))
        scanner->at++;
}

bool skip_word(const char **at, const char *word) {
    size_t length = 0;
    for (; word[length]; length++)
        if ((*at)[length] != word[length])
            return false;
    *at += length;
    return true;
}

bool accept_token(struct scanner *scanner, const char *token) {
    skip_space(scanner);
    const char *end = scanner->at;
    const bool found = skip_word(&end, token);
    scanner->at += end - scanner->at;
    return found;
}

optim_status expect_token(struct scanner *scanner, const char *token) {
    return accept_token(scanner, token) ? OPTIM_OK : lacks(scanner, token);
}

optim_status expect_end(struct scanner *scanner, const char *end) {
    skip_space(scanner);
    return scanner->at == end ? OPTIM_OK : lacks(scanner, "nothing more");
}

bool scan_decimal(const char **at, uint64_t *value) {
    const char *first = *at;
    for (*value = 0; **at >= '0' && **at <= '9'; ++*at)
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, **at - '0', value))
            return false;
    return *at != first;
}

bool scan_hex(const char **at, int digits, uint64_t *value) {
    static const char alphabet[] = "0123456789abcdef0123456789ABCDEF";
    for (*value = 0; digits > 0; digits--, ++*at) {
        const char *found = **at ? strchr(alphabet, **at) : NULL;
        if (!found)
            return false;
        *value = *value << 4 | (uint64_t)(found - alphabet) % 16;
    }
    return true;
}

optim_status scan_count(struct scanner *scanner, int64_t *count) {
    skip_space(scanner);
    const char *end = scanner->at;
    uint64_t value;
    if (!scan_decimal(&end, &value) || value > INT64_MAX ||
        (*scanner->at == '0' && end > scanner->at + 1))
        return lacks(scanner, "a whole number below 2^63");
    scanner->at += end - scanner->at;
    *count = (int64_t)value;
    return OPTIM_OK;
}

/* The lowest code point that takes 1, 2, 3 and 4 bytes. */
static const uint32_t first_of_length[] = {0, 0x80, 0x800, 0x10000};

static bool is_character(uint64_t code) {
    return code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
}

bool is_utf8(const char *text) {
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        const unsigned lead = *at++;
        if (lead < 0x80)
            continue;
        if (lead < 0xc0 || lead >= 0xf8)
            return false;
        const int following = 1 + (lead >= 0xe0) + (lead >= 0xf0);
        uint32_t code = lead & 0x3fU >> following;
        for (int i = 0; i < following; i++, at++) {
            if ((*at & 0xc0) != 0x80)
                return false;
            code = code << 6 | (*at & 0x3fU);
        }
        if (code < first_of_length[following] || !is_character(code))
            return false;
    }
    return true;
}

static void put_utf8(char **out, uint64_t code) {
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    int following = 3;
    while (code < first_of_length[following])
        following--;
    *(*out)++ = (char)(leads[following] | code >> 6 * following);
    while (following-- > 0)
        *(*out)++ = (char)(0x80 | (code >> 6 * following & 0x3f));
}

static bool scan_code_unit(const char **at, uint64_t *unit) {
    return skip_word(at, "\\u") && scan_hex(at, 4, unit);
}

/* `at` is on the backslash. */
static bool scan_escape(const char **at, uint64_t *code) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = (*at)[1] ? strchr(letters, (*at)[1]) : NULL;
    if (letter) {
        *at += 2;
        *code = (unsigned char)meanings[letter - letters];
        return true;
    }
    if (!scan_code_unit(at, code))
        return false;
    if (*code >> 10 == 0xd800 >> 10) {
        uint64_t low;
        if (!scan_code_unit(at, &low) || low >> 10 != 0xdc00 >> 10)
            return false;
        *code = 0x10000 + ((*code & 0x3ff) << 10 | (low & 0x3ff));
    }
    if (*code == 0)
        *code = REPLACEMENT_CHARACTER;
    return is_character(*code);
}

optim_status scan_string(struct scanner *scanner, const char **string) {
    if (!accept_token(scanner, "\""))
        return lacks(scanner, "a string");
    char *out = scanner->at;
    while ((signed char)*out >= ' ' && *out != '"' && *out != '\\')
        out++; /* plain ASCII needs no copy and no check */
    const char *in = out, *const rest = out;
    while (*in != '"') {
        uint64_t code;
        if ((unsigned char)*in < ' ')
            return lacks(scanner, "a closed string without control characters");
        if (*in != '\\')
            *out++ = *in++;
        else if (scan_escape(&in, &code))
            put_utf8(&out, code);
        else
            return lacks(scanner, "a string whose escapes are characters");
    }
    *out = '\0';
    if (!is_utf8(rest))
        return lacks(scanner, "UTF-8");
    *string = scanner->at;
    scanner->at += in + 1 - scanner->at;
    return OPTIM_OK;
}

static bool skip_digits(char **at) {
    const size_t digits = strspn(*at, "0123456789");
    *at += digits;
    return digits > 0;
}

static bool skip_one_of(char **at, const char *bytes) {
    const bool found = **at && strchr(bytes, **at);
    *at += found;
    return found;
}

static bool skip_number(char **at) {
    skip_one_of(at, "-");
    if (!(skip_one_of(at, "0") || skip_digits(at)) || (skip_one_of(at, ".") && !skip_digits(at)))
        return false;
    if (!skip_one_of(at, "eE"))
        return true;
    skip_one_of(at, "+-");
    return skip_digits(at);
}

// NOLINTNEXTLINE(misc-no-recursion): its depth is bounded
static optim_status skip_nested(struct scanner *scanner, int depth) {
    const char *ignored;
    if (accept_token(scanner, "true") || accept_token(scanner, "false") ||
        accept_token(scanner, "null"))
        return OPTIM_OK;
    if (*scanner->at == '"')
        return scan_string(scanner, &ignored);
    const bool has_keys = accept_token(scanner, "{");
    if (!has_keys && !accept_token(scanner, "["))
        return skip_number(&scanner->at) ? OPTIM_OK : lacks(scanner, "a value");
    if (depth == MOST_DEPTH)
        return lacks(scanner, "at most 128 levels of nesting");
    const char *closing = has_keys ? "}" : "]";
    if (accept_token(scanner, closing))
        return OPTIM_OK;
    do {
        if (has_keys) {
            TRY(scan_string(scanner, &ignored));
            TRY(expect_token(scanner, ":"));
        }
        TRY(skip_nested(scanner, depth + 1));
    } while (accept_token(scanner, ","));
    return expect_token(scanner, closing);
}

optim_status skip_value(struct scanner *scanner) {
    return skip_nested(scanner, 0);
}
