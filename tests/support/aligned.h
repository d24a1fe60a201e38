/* Aligned memory, which Windows frees with a call of its own. */
#ifndef SUPPORT_ALIGNED_H
#define SUPPORT_ALIGNED_H

#include <stdlib.h>

#ifdef _WIN32

#include <malloc.h>

static inline void *allocate_aligned(size_t bytes, size_t alignment) {
    return _aligned_malloc(bytes, alignment);
}

static inline void free_aligned(void *memory) {
    _aligned_free(memory);
}

#else

static inline void *allocate_aligned(size_t bytes, size_t alignment) {
    void *memory = NULL;
    return posix_memalign(&memory, alignment, bytes) == 0 ? memory : NULL;
}

static inline void free_aligned(void *memory) {
    free(memory);
}

#endif

#endif
