/* What the installed programs share: ending on bad input, memory, and printing text. */
#ifndef TOOLS_PROGRAM_H
#define TOOLS_PROGRAM_H

#include "base/heap.h"
#include "base/os/printf_like.h"

enum { EXIT_BAD_INPUT = 2 };

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

/* The program defines its name, and sets the file that it is reading, for messages. */
extern const char program_name[];
extern const char *current_file;

__attribute__((noreturn)) PRINTF_LIKE(1, 2) void fail(const char *format, ...);

/* These fail unless a call of the library, or one of gpu_memory.h, has succeeded. */
void require(optim_status status);
void require_gpu(const char *fault);

/* Zeroed. */
void *allocate(int64_t count, size_t each);
char *copy_of(const char *text, size_t length);

/* On the host or on a GPU, by an optim_context_info's `device`. A buffer starts as zeros, and a
 * copy goes between one and host memory, in either direction. */
void *make_buffer(int device, size_t bytes);
void free_buffer(int device, void *buffer);
void copy_buffer(int device, void *to, const void *from, size_t bytes);

/* For the library's readers. */
struct heap *host_heap(void);

/* The library takes paths in UTF-8, which Windows does not give to main. */
char **utf8_arguments(int *argc, char **argv);

/* As getopt_long, but it ends the program on 'h' and on an option that it does not know. */
struct option;
int next_option(int argc, char **argv, const struct option *options, const char *usage);

/* The one argument that getopt has left. */
const char *only_operand(int argc, char **argv, const char *what);

/* For text from outside. As `fail` does, they spell out what a terminal would act on. */
void print_text(const char *text);
void print_json_string(const char *text);

/* Fails if the output could not be written, and otherwise passes the status on. */
int finish_output(int exit_status);

#endif
