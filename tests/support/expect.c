#include "support/expect.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static _Thread_local char scene[256];

void set_scene(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(scene, sizeof scene, format, arguments);
    va_end(arguments);
}

void fail_at(const char *file, int line, const char *format, ...) {
    char message[1200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    cr_assert(false, "%s:%d: %s [%s]", file, line, message, scene);
    abort();
}

void expect_status_at(const char *file, int line, optim_status status, optim_status wanted,
                      const char *words) {
    if (status != wanted)
        fail_at(file, line, "%s instead of %s; the last error is: %s", optim_status_name(status),
                optim_status_name(wanted), optim_last_error());
    if (status != OPTIM_OK && !strstr(optim_last_error(), words))
        fail_at(file, line, "the message lacks '%s': %s", words, optim_last_error());
}

void expect_near_at(const char *file, int line, const char *what, double value, double wanted,
                    double tolerance) {
    if (!(fabs(value - wanted) <= tolerance))
        fail_at(file, line, "%s is %.17g, not within %g of %.17g", what, value, tolerance, wanted);
}
