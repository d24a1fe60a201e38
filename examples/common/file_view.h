/* Any part of a file that may be larger than memory, read on demand or through a mapping. */
#ifndef EXAMPLES_FILE_VIEW_H
#define EXAMPLES_FILE_VIEW_H

#include <stdint.h>

typedef struct file_view {
    char *path;
    int64_t size;
    int descriptor;
    uint8_t *mapping; /* NULL while it is read on demand */
} file_view;

/* Fails unless it is a regular file. */
file_view file_view_open(const char *path);
void file_view_close(file_view *file);

/* Serves later reads from a mapping, with no system calls. The file must not be empty. */
void file_view_map(file_view *file);

/* The range must be within the file's size. */
void file_view_read(const file_view *file, int64_t offset, int64_t size, uint8_t *bytes);

/* The little-endian integer of 1 to 8 bytes, which need not be aligned. */
static inline uint64_t little_endian(const uint8_t *bytes, int width) {
    uint64_t value = 0;
    for (int i = 0; i < width; i++)
        value |= (uint64_t)bytes[i] << (8 * i);
    return value;
}

#endif
