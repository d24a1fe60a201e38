/* Reading a regular file at any offset. */
#ifndef BASE_OS_INPUT_FILE_H
#define BASE_OS_INPUT_FILE_H

#include "optim.h"

/* Zeroed, it is closed. */
struct input_file {
#ifdef _WIN32
    void *handle;
#else
    int descriptor;
    bool is_open;
#endif
};

/* Call close_input whatever this returns. */
optim_status open_input(struct input_file *input, const char *path, int64_t *length);
optim_status read_input(const struct input_file *input, int64_t offset, void *bytes, size_t count);
void close_input(struct input_file *input);

#endif
