#include "support.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void die(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("bench: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(2);
}

void require(optim_status status) {
    if (status != OPTIM_OK)
        die("%s: %s", optim_status_name(status), optim_last_error());
}

void *allocate(int64_t count, size_t element_bytes) {
    const size_t bytes = (size_t)count * element_bytes;
    void *memory = NULL;
    if (posix_memalign(&memory, LINE_BYTES, bytes) != 0)
        die("could not allocate %zu bytes", bytes);
    return memory;
}

optim_context_info default_context(void) {
    optim_context *context = NULL;
    optim_context_info info = {OPTIM_CONTEXT_INFO_INIT};
    require(optim_context_create(NULL, &context));
    require(optim_context_get_info(context, &info));
    optim_context_destroy(context);
    return info;
}

long parse_integer(const char *option, const char *text, long least, long most) {
    char *end = NULL;
    const long value = strtol(text, &end, 10);
    if (end == text || *end || value < least || value > most)
        die("%s is '%s', but must be a whole number from %ld to %ld", option, text, least, most);
    return value;
}

int parse_threads(const char *text) {
#ifdef _OPENMP
    return (int)parse_integer("--threads", text, 1, 4096);
#else
    return (int)parse_integer("--threads, in a build without OpenMP,", text, 1, 1);
#endif
}

struct names parse_names(const char *option, char *text) {
    struct names names = {0};
    for (char *name = strsep(&text, ","); name; name = strsep(&text, ",")) {
        if (names.count == MAX_NAMES)
            die("%s takes at most %d names", option, MAX_NAMES);
        names.of[names.count++] = name;
    }
    return names;
}

bool is_chosen(const struct names *chosen, const char *name) {
    for (int i = 0; i < chosen->count; i++)
        if (strcmp(chosen->of[i], name) == 0)
            return true;
    return chosen->count == 0;
}
