#include "idx.h"

#include "check.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

enum { UNSIGNED_BYTES = 0x08, READ_CHUNK = 1 << 20 };

typedef struct idx_file {
    char path[PATH_MAX];
    int extents[3];
    uint8_t *values;
} idx_file;

static void find_file(char *path, const char *folder, const char *split, const char *kind,
                      int dims) {
    for (int spelling = 0; spelling < 4; spelling++) {
        int length = snprintf(path, PATH_MAX, "%s/%s-%s%cidx%d-ubyte%s", folder, split, kind,
                              spelling & 2 ? '.' : '-', dims, spelling & 1 ? ".gz" : "");
        struct stat status;
        if (length < PATH_MAX && stat(path, &status) == 0 && !S_ISDIR(status.st_mode))
            return;
    }
    fail("there is no %s-%s-idx%d-ubyte, gzipped or not, in '%s'", split, kind, dims, folder);
}

/* zlib passes a plain file through. The buffer grows with what is really there, since a damaged
 * header may claim any size. */
static uint8_t *read_file(const char *path, size_t *size) {
    gzFile file = gzopen(path, "rb");
    if (!file)
        fail("cannot open %s: %s", path, strerror(errno));
    uint8_t *bytes = NULL;
    size_t capacity = 0;
    int got = READ_CHUNK;
    for (*size = 0; got == READ_CHUNK; *size += (size_t)got) {
        if (*size == capacity) {
            capacity = 2 * capacity + READ_CHUNK;
            uint8_t *larger = realloc(bytes, capacity);
            if (!larger)
                fail("out of memory while reading %s", path);
            bytes = larger;
        }
        got = gzread(file, bytes + *size, READ_CHUNK);
        int status;
        const char *path_and_cause = gzerror(file, &status);
        if (status != Z_OK)
            fail("damaged or unreadable file %s", path_and_cause);
    }
    gzclose(file);
    return bytes;
}

static uint32_t big_endian(const uint8_t *bytes) {
    return (uint32_t)bytes[0] << 24 | (uint32_t)bytes[1] << 16 | (uint32_t)bytes[2] << 8 | bytes[3];
}

static idx_file read_idx(const char *folder, const char *split, const char *kind, int dims) {
    idx_file file = {0};
    find_file(file.path, folder, split, kind, dims);
    size_t size, header_size = 4 + 4 * (size_t)dims;
    uint8_t *bytes = read_file(file.path, &size);
    if (size >= 4 && big_endian(bytes) != (UNSIGNED_BYTES << 8 | (uint32_t)dims))
        fail("%s is not an IDX file of %s: it starts with 0x%08x, not 0x0000%02x%02x", file.path,
             kind, big_endian(bytes), UNSIGNED_BYTES, dims);
    if (size < header_size)
        fail("%s is truncated: it ends inside its header", file.path);

    uint64_t promised = 1;
    for (size_t dim = 0; dim < (size_t)dims; dim++) {
        uint32_t extent = big_endian(bytes + 4 + 4 * dim);
        promised *= extent;
        if (promised == 0 || promised > INT_MAX)
            fail("%s: its header promises %s", file.path, promised ? "2 GiB or more" : "no data");
        file.extents[dim] = (int)extent;
    }
    size -= header_size;
    if (size != promised)
        fail("%s is %s: its header promises %d bytes, but %zu follow", file.path,
             size < promised ? "truncated" : "too long", (int)promised, size);
    file.values = memmove(bytes, bytes + header_size, size);
    return file;
}

image_set idx_load(const char *folder, const char *split, int classes) {
    idx_file images = read_idx(folder, split, "images", 3);
    idx_file labels = read_idx(folder, split, "labels", 1);
    if (images.extents[0] != labels.extents[0])
        fail("%s has %d images, but %s has %d labels", images.path, images.extents[0], labels.path,
             labels.extents[0]);
    for (int i = 0; i < labels.extents[0]; i++)
        if (labels.values[i] >= classes)
            fail("%s: label %d is %d, but must be below %d", labels.path, i, labels.values[i],
                 classes);
    return (image_set){images.extents[0], images.extents[1], images.extents[2], images.values,
                       labels.values};
}

uint32_t idx_crc(const image_set *set) {
    size_t count = (size_t)set->count, pixels = count * (size_t)(set->rows * set->columns);
    return (uint32_t)crc32_z(crc32_z(0, set->pixels, pixels), set->labels, count);
}

void idx_free(image_set *set) {
    free(set->pixels);
    free(set->labels);
}
