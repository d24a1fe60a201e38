#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[MESSAGE_BYTES];

void set_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
}

void add_error_context(const char *format, ...) {
    char subject[MESSAGE_BYTES / 2];
    char cause[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(subject, sizeof subject, format, arguments);
    va_end(arguments);
    memcpy(cause, message, sizeof cause);
    set_error("%s: %s", subject, cause);
}

struct quoted quote(const char *text) {
    struct quoted quoted;
    size_t shown = strnlen(text, QUOTED_BYTES);
    while (shown > 0 && ((unsigned char)text[shown] & 0xc0) == 0x80)
        shown--;
    (void)snprintf(quoted.text, sizeof quoted.text, "\"%.*s%s\"", (int)shown, text,
                   text[shown] ? "..." : "");
    return quoted;
}

const char *error_text(void) {
    return message;
}
