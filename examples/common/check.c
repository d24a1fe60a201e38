#include "check.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("error: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

void check(optim_status status) {
    if (status != OPTIM_OK)
        fail("%s: %s", optim_status_name(status), optim_last_error());
}

void *allocate(int64_t count, size_t element_size) {
    void *memory = calloc(count ? (size_t)count : 1, element_size);
    if (!memory)
        fail("out of memory for %" PRId64 " elements of %zu bytes", count, element_size);
    return memory;
}
