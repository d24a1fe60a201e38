#include "checkpoint/text.h"

#include <stdarg.h>
#include <stdio.h>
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

void append(struct text *text, const char *format, ...) {
    char piece[128];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(piece, sizeof piece, format, arguments);
    va_end(arguments);
    append_bytes(text, piece, strlen(piece));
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
        if (*string == '"' || *string == '\\')
            append(text, "\\%c", *string++);
        else if (*string)
            append(text, "\\u%04x", (unsigned)*string++);
    }
}

void append_string(struct text *text, const char *head, const char *tail) {
    append_bytes(text, "\"", 1);
    append_escaped(text, head);
    append_escaped(text, tail);
    append_bytes(text, "\"", 1);
}
