/* An allocation that remembers its size. base/heap.h makes and frees them. */
#ifndef BASE_ALLOCATION_H
#define BASE_ALLOCATION_H

#include <stddef.h>

/* All zero when empty. */
struct allocation {
    void *memory;
    size_t bytes;
};

#endif
