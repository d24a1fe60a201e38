/* Hands out the parts of one allocation. Run it without memory first, to learn its size. */
#ifndef BASE_BUMP_H
#define BASE_BUMP_H

#include "base/heap.h"

struct bump_allocator {
    char *memory;
    size_t used;
};

void *bump_allocate(struct bump_allocator *bump, int64_t count, size_t each);

#endif
