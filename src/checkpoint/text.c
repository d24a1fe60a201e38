#include "checkpoint/text.h"

#include <string.h>

#include "base/error.h"
#include "checkpoint/header.h"

static void append_bytes(struct text *text, const char *bytes, size_t count) {
    if (text->status != OPTIM_OK)
        return;
    text->status =
        count > MOST_HEADER_BYTES - text->length
            ? FAIL(OPTIM_ERROR_INVALID, "names and metadata pass the header's limit of %d bytes",
                   MOST_HEADER_BYTES)
            : heap_grow(text->heap, text->length + count + 1, &text->storage);
    if (text->status != OPTIM_OK)
        return;
    memcpy((char *)text->storage.memory + text->length, bytes, count);
    text->length += count;
}

void append(struct text *text, const char *string) {
    append_bytes(text, string, strlen(string));
}

const char *in_decimal(uint64_t number, struct digits *digits) {
    char *first = &digits->text[sizeof digits->text - 1];
    *first = '\0';
    do
        *--first = (char)('0' + number % 10);
    while ((number /= 10) > 0);
    return first;
}

void append_decimal(struct text *text, uint64_t number) {
    struct digits digits;
    append(text, in_decimal(number, &digits));
}

void put_hex(char *to, uint64_t number, size_t digits) {
    for (; digits > 0; number /= 16)
        to[--digits] = "0123456789abcdef"[number % 16];
}

void append_hex(struct text *text, uint64_t number, size_t digits) {
    char hex[2 * sizeof number];
    put_hex(hex, number, digits);
    append_bytes(text, hex, digits);
}

void append_with_nul(struct text *text, const char *string) {
    append_bytes(text, string, strlen(string) + 1);
}

void append_escaped(struct text *text, const char *string) {
    while (*string) {
        size_t plain = 0;
        while ((unsigned char)string[plain] >= ' ' && string[plain] != '"' && string[plain] != '\\')
            plain++;
        append_bytes(text, string, plain);
        string += plain;
        if (*string == '"' || *string == '\\') {
            append(text, "\\");
            append_bytes(text, string++, 1);
        } else if (*string) {
            append(text, "\\u");
            append_hex(text, (unsigned char)*string++, 4);
        }
    }
}

void append_string(struct text *text, const char *head, const char *tail) {
    append_bytes(text, "\"", 1);
    append_escaped(text, head);
    append_escaped(text, tail);
    append_bytes(text, "\"", 1);
}
