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

const char *optim_last_error(void) {
    return message;
}

const char *optim_status_name(optim_status status) {
    switch (status) {
    case OPTIM_OK:
        return "OPTIM_OK";
    case OPTIM_ERROR_INVALID:
        return "OPTIM_ERROR_INVALID";
    case OPTIM_ERROR_OVERLAP:
        return "OPTIM_ERROR_OVERLAP";
    case OPTIM_ERROR_NOT_FOUND:
        return "OPTIM_ERROR_NOT_FOUND";
    case OPTIM_ERROR_OUT_OF_MEMORY:
        return "OPTIM_ERROR_OUT_OF_MEMORY";
    case OPTIM_ERROR_UNSUPPORTED:
        return "OPTIM_ERROR_UNSUPPORTED";
    case OPTIM_ERROR_NOT_BUILT:
        return "OPTIM_ERROR_NOT_BUILT";
    case OPTIM_ERROR_NO_DRIVER:
        return "OPTIM_ERROR_NO_DRIVER";
    case OPTIM_ERROR_NO_DEVICE:
        return "OPTIM_ERROR_NO_DEVICE";
    case OPTIM_ERROR_DEVICE:
        return "OPTIM_ERROR_DEVICE";
    case OPTIM_ERROR_IN_GRAPH:
        return "OPTIM_ERROR_IN_GRAPH";
    case OPTIM_ERROR_IO:
        return "OPTIM_ERROR_IO";
    case OPTIM_ERROR_BAD_FILE:
        return "OPTIM_ERROR_BAD_FILE";
    case OPTIM_ERROR_MISMATCH:
        return "OPTIM_ERROR_MISMATCH";
    case OPTIM_ERROR_PARTLY_LOADED:
        return "OPTIM_ERROR_PARTLY_LOADED";
    case OPTIM_ERROR_TRANSPORT:
        return "OPTIM_ERROR_TRANSPORT";
    }
    return "unknown status";
}
