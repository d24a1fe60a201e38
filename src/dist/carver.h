/* Hands out the parts of one block. Run it without memory first, to learn the block's size. */
#ifndef DIST_CARVER_H
#define DIST_CARVER_H

#include "base/heap.h"

struct carver {
    char *memory;
    size_t used;
};

void *carve(struct carver *carver, int64_t count, size_t each);

#endif
