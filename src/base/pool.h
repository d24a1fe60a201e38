/* Small buffers of one kind, laid end to end in slabs of fresh pages. A step then reads them as one
 * stream, and each page lands on the memory node of the thread that updates it. */
#ifndef BASE_POOL_H
#define BASE_POOL_H

#include "base/heap.h"

/* Only the default allocator on the CPU has pools. A gap that a release leaves is never filled, so
 * while there is one the pools take nothing new, and cannot outgrow their peak use. */
bool pools_take(const struct heap *heap, size_t bytes);

/* Gives zeroed memory, and the slab to release it by. `alignment` is at most a cache line. */
optim_status pool_allocate(struct heap *heap, int pool, size_t bytes, size_t alignment,
                           struct slab **slab, void **memory);

/* Does nothing if there is no slab. A slab is freed with its last buffer. */
void pool_release(struct heap *heap, struct slab **slab);

#endif
