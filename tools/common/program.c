#include "program.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <windows.h>
#endif

#include "checkpoint/text.h"

const char *current_file;

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    fprintf(stderr, "%s: %s%s", program_name, current_file ? current_file : "",
            current_file ? ": " : "");
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _Exit(EXIT_BAD_INPUT);
}

void require(optim_status status) {
    if (status != OPTIM_OK)
        fail("%s", optim_last_error());
}

void require_gpu(const char *fault) {
    if (fault)
        fail("the GPU failed: %s", fault);
}

void *allocate(int64_t count, size_t each) {
    void *memory = calloc((size_t)count + 1, each);
    if (!memory)
        fail("there is no memory for %" PRId64 " values", count);
    return memory;
}

char *copy_of(const char *text, size_t length) {
    return memcpy(allocate((int64_t)length, 1), text, length);
}

struct heap *host_heap(void) {
    static const struct device host = {.ordinal = OPTIM_HOST};
    static struct heap heap = {.device = &host};
    return &heap;
}

#ifdef _WIN32

char **utf8_arguments(int *argc, char **argv) {
    wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), argc);
    if (!wide)
        fail("the system does not tell the arguments");
    argv = allocate(*argc, sizeof *argv);
    for (int i = 0; i < *argc; i++) {
        const int bytes = WideCharToMultiByte(CP_UTF8, 0, wide[i], -1, NULL, 0, NULL, NULL);
        argv[i] = allocate(bytes, 1);
        WideCharToMultiByte(CP_UTF8, 0, wide[i], -1, argv[i], bytes, NULL, NULL);
    }
    LocalFree(wide);
    return argv;
}

#else

char **utf8_arguments(int *argc, char **argv) {
    (void)argc;
    return argv;
}

#endif

int next_option(int argc, char **argv, const struct option *options, const char *usage) {
    const int option = getopt_long(argc, argv, "h", options, NULL);
    if (option == 'h') {
        fputs(usage, stdout);
        exit(finish_output(EXIT_SUCCESS));
    }
    if (option == '?')
        fail("--help lists the options");
    return option;
}

const char *only_operand(int argc, char **argv, const char *what) {
    if (argc - optind != 1)
        fail("give one %s; --help says more", what);
    return argv[optind];
}

void print_json_string(const char *text) {
    struct text quoted = {.heap = host_heap()};
    append_string(&quoted, text, "");
    require(quoted.status);
    fputs(quoted.storage.memory, stdout);
    heap_release(quoted.heap, ON_HOST, &quoted.storage);
}

int finish_output(int exit_status) {
    current_file = NULL;
    if (fflush(stdout) != 0 || ferror(stdout))
        fail("the output could not be written");
    return exit_status;
}
