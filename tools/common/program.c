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

#include "checkpoint/json.h"
#include "gpu_memory.h"

const char *current_file;

/* The bytes of the character that the text starts with, or 0 if it does not start with UTF-8. */
static int read_character(const char *text, uint32_t *code) {
    const unsigned char lead = (unsigned char)*text;
    const int length = 1 + (lead >= 0xc0) + (lead >= 0xe0) + (lead >= 0xf0);
    char bytes[5] = "";
    memcpy(bytes, text, strnlen(text, (size_t)length));
    *code = length == 1 ? lead : lead & 0x7fU >> length;
    for (int i = 1; i < length; i++)
        *code = *code << 6 | ((unsigned char)bytes[i] & 0x3fU);
    return is_utf8(bytes) ? length : 0;
}

/* Unicode's controls, and the characters that break a line or turn its direction round. */
static bool is_control(uint32_t code) {
    return code < ' ' || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

/* `reserved` lists the characters that get a backslash. */
static void print_escaped(FILE *stream, const char *text, const char *reserved) {
    while (*text) {
        uint32_t code = 0;
        const int length = read_character(text, &code);
        if (length == 0)
            fprintf(stream, "\\x%02x", (unsigned char)*text);
        else if (is_control(code))
            fprintf(stream, "\\u%04" PRIx32, code);
        else
            fprintf(stream, "%s%.*s", strchr(reserved, *text) ? "\\" : "", length, text);
        text += length ? length : 1;
    }
}

void print_text(const char *text) {
    print_escaped(stdout, text, "");
}

void print_json_string(const char *text) {
    putchar('"');
    print_escaped(stdout, text, "\"\\");
    putchar('"');
}

void fail(const char *format, ...) {
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fflush(stdout);
    fprintf(stderr, "%s: ", program_name);
    if (current_file) {
        print_escaped(stderr, current_file, "");
        fputs(": ", stderr);
    }
    print_escaped(stderr, message, "");
    fputc('\n', stderr);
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

void *make_buffer(int device, size_t bytes) {
    void *buffer = NULL;
    if (device == OPTIM_HOST)
        return allocate((int64_t)bytes, 1);
    require_gpu(gpu_allocate(device, bytes + 1, &buffer));
    return buffer;
}

void free_buffer(int device, void *buffer) {
    if (device == OPTIM_HOST)
        free(buffer);
    else
        require_gpu(gpu_release(buffer));
}

void copy_buffer(int device, void *to, const void *from, size_t bytes) {
    if (device == OPTIM_HOST)
        memcpy(to, from, bytes);
    else
        require_gpu(gpu_copy(to, from, bytes));
}

struct heap *host_heap(void) {
    static const struct device host = {.ordinal = OPTIM_HOST};
    static struct heap heap = {.device = &host};
    return &heap;
}

char **utf8_arguments(int *argc, char **argv) {
#ifdef _WIN32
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
#else
    (void)argc;
#endif
    return argv;
}

int next_option(int argc, char **argv, const struct option *options, const char *usage) {
    /* The colon silences getopt, which would print an argument raw. */
    const int option = getopt_long(argc, argv, ":h", options, NULL);
    if (option == 'h') {
        fputs(usage, stdout);
        exit(finish_output(EXIT_SUCCESS));
    }
    if (option == ':')
        fail("%s needs a value", argv[optind - 1]);
    if (option == '?' && optopt && strncmp(argv[optind - 1], "--", 2) != 0)
        fail("-%c is no option; --help lists them", optopt);
    if (option == '?')
        fail("%s is no option; --help lists them", argv[optind - 1]);
    return option;
}

const char *only_operand(int argc, char **argv, const char *what) {
    if (argc - optind != 1)
        fail("give one %s; --help says more", what);
    return argv[optind];
}

int finish_output(int exit_status) {
    current_file = NULL;
    if (fflush(stdout) != 0 || ferror(stdout))
        fail("the output could not be written");
    return exit_status;
}
