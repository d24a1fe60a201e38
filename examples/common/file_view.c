#include "file_view.h"

#include "check.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

file_view file_view_open(const char *path) {
    /* Without O_NONBLOCK, a pipe would wait for a writer before it could be refused. */
    int descriptor = open(path, O_RDONLY | O_NONBLOCK);
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        fail("cannot open %s: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode))
        fail("%s is a %s, but must be a file", path,
             S_ISDIR(status.st_mode) ? "folder" : "pipe or a device");
    size_t path_size = strlen(path) + 1;
    return (file_view){.path = memcpy(allocate(1, path_size), path, path_size),
                       .size = status.st_size,
                       .descriptor = descriptor};
}

void file_view_close(file_view *file) {
    if (file->mapping)
        munmap(file->mapping, (size_t)file->size);
    close(file->descriptor);
    free(file->path);
}

void file_view_map(file_view *file) {
    void *mapping = mmap(NULL, (size_t)file->size, PROT_READ, MAP_SHARED, file->descriptor, 0);
    if (mapping == MAP_FAILED)
        fail("cannot map %s: %s; try --no-mmap", file->path, strerror(errno));
    /* Training jumps about, so reading ahead would be wasted. */
    madvise(mapping, (size_t)file->size, MADV_RANDOM);
    file->mapping = mapping;
}

void file_view_read(const file_view *file, int64_t offset, int64_t size, uint8_t *bytes) {
    if (file->mapping) {
        memcpy(bytes, file->mapping + offset, (size_t)size);
        return;
    }
    for (int64_t done = 0, got; done < size; done += got) {
        got = pread(file->descriptor, bytes + done, (size_t)(size - done), offset + done);
        if (got <= 0)
            fail("cannot read %s: %s", file->path, got ? strerror(errno) : "it has become shorter");
    }
}
