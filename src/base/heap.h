/* Every allocation, through the caller's allocator or the default one, counted and zeroed. */
#ifndef BASE_HEAP_H
#define BASE_HEAP_H

#include "base/device.h"
#include "base/os/pages.h"
#include "base/span_tree.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Buffers that a step walks together start this far apart within a page: a CPU takes a load for
 * dependent on a store with the same low 12 bits. */
enum { STAGGER_BYTES = 768 };

enum { POOLS = 11 };

enum place {
    ON_HOST,   /* bookkeeping */
    ON_DEVICE, /* wherever steps run, which may be the host too */
    PINNED,    /* on the host, for offloaded state */
    PLACES
};

struct heap {
    const struct device *device;
    int64_t bytes[PLACES]; /* held now */
    optim_status trouble;  /* the latest failure of a release, which cannot be acted on at once */
    struct slab *open_slabs[POOLS]; /* see base/pool.h */
    int64_t slabs_with_gaps;
    struct span_tree on_device; /* all that it holds there or has pinned */
    bool avoids_pool;           /* of the GPU, whose memory other processes cannot map */
    bool keeps_all;             /* since something outside may still use any of it */
};

/* These two count nothing. `bytes` is above 0. */
optim_status allocate_at(const struct device *device, enum place place, size_t bytes,
                         void **memory);
optim_status release_from(const struct device *device, enum place place,
                          struct allocation allocation);

optim_status heap_allocate(struct heap *heap, enum place place, size_t bytes,
                           struct allocation *allocation);
void heap_release(struct heap *heap, enum place place, struct allocation *allocation);

/* Makes a host allocation at least `bytes` long and keeps its contents. It at least doubles, so
 * growing by one element at a time costs linear time in all. */
optim_status heap_grow(struct heap *heap, size_t bytes, struct allocation *allocation);

/* The same for an allocation on the device, but its contents are lost if it grows. */
optim_status heap_reserve_on_device(struct heap *heap, size_t bytes, struct allocation *allocation);

/* Makes room in a tree. */
optim_status heap_reserve_spans(struct heap *heap, size_t more, struct span_tree *tree);

/* Whether the address is in an allocation on the device, or in a pinned one. */
bool heap_holds(const struct heap *heap, const void *address);

/* Frees its own bookkeeping, after the last allocation on the device. */
void heap_close(struct heap *heap);

/* Whether the device's memory comes from host_allocate. */
bool heap_maps_pages(const struct heap *heap);

/* Tells the system whether all of an allocation on the device will be used, or only scattered
 * pages. */
void heap_advise(const struct heap *heap, const struct allocation *allocation, bool scattered);

static inline size_t round_up(size_t value, size_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

/* Hands out the parts of one allocation. Run it without memory first, to learn its size. */
struct bump_allocator {
    char *memory;
    size_t used;
};

void *bump_allocate(struct bump_allocator *bump, int64_t count, size_t each);

#ifdef __cplusplus
}
#endif

#endif
