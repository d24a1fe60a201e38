/* Writing a file that takes the place of another in one move, or not at all. */
#ifndef BASE_OS_OUTPUT_FILE_H
#define BASE_OS_OUTPUT_FILE_H

#ifdef _WIN32

#include "base/os/windows_path.h"

/* Room for a security descriptor with the largest ACL. */
struct attribute_scratch {
    uint64_t words[UINT64_C(65) * 1024 / sizeof(uint64_t)];
};

struct output_file {
    void *file; /* a handle, or NULL */
    bool has_temporary;
    bool deletes_on_close; /* until it is whole, so that a kill leaves nothing behind */
    struct windows_path path, temporary;
};

#define CLOSED_OUTPUT ((struct output_file){0})

#else

#include <limits.h>

#include "base/os/access_rules.h"

struct output_file {
    int folder, file;   /* descriptors, or -1 */
    const char *name;   /* of the target, in the folder */
    char temporary[64]; /* likewise; empty unless that file exists */
    char path[PATH_MAX];
    enum {
        UNDER_TEMPORARY_NAME,
        WITHOUT_NAME, /* until it is whole, so that a kill leaves nothing behind */
        IN_PLACE,     /* an empty file that has no name which another could take */
        COMMITTED
    } how;
};

#define CLOSED_OUTPUT ((struct output_file){.folder = -1, .file = -1})

#endif

/* Call close_output whatever this returns. */
optim_status open_output(struct output_file *output, const char *path,
                         struct attribute_scratch *scratch);
optim_status write_output(struct output_file *output, int64_t offset, const void *bytes,
                          size_t count);

/* Puts the file in its place for good. Without this, closing discards it. */
optim_status commit_output(struct output_file *output);
void close_output(struct output_file *output);

#endif
