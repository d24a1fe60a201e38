#include "base/os/pages.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

#ifdef _WIN32

#include <malloc.h>
#include <windows.h>

optim_status host_allocate(size_t bytes, void **memory) {
    void *fresh = bytes >= MAPPED_BYTES
                      ? VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE)
                      : _aligned_malloc(bytes, CACHE_LINE_BYTES);
    if (!fresh)
        return out_of_memory(bytes);
    *memory = bytes >= MAPPED_BYTES ? fresh : memset(fresh, 0, bytes);
    return OPTIM_OK;
}

void host_release(void *memory, size_t bytes) {
    if (bytes >= MAPPED_BYTES)
        (void)VirtualFree(memory, 0, MEM_RELEASE);
    else
        _aligned_free(memory);
}

#else

#include <sys/mman.h>

optim_status host_allocate(size_t bytes, void **memory) {
    void *fresh = NULL;
    if (bytes >= MAPPED_BYTES) {
        fresh = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (fresh == MAP_FAILED)
            return out_of_memory(bytes);
    } else {
        if (posix_memalign(&fresh, CACHE_LINE_BYTES, bytes) != 0)
            return out_of_memory(bytes);
        memset(fresh, 0, bytes);
    }
    *memory = fresh;
    return OPTIM_OK;
}

void host_release(void *memory, size_t bytes) {
    if (bytes >= MAPPED_BYTES)
        munmap(memory, bytes);
    else
        free(memory);
}

#endif

void advise_pages(void *memory, size_t bytes, bool scattered) {
#ifdef MADV_HUGEPAGE
    /* Huge pages save page faults and TLB misses, but one row would make a whole one resident. It
     * is only advice, so a refusal does not matter. */
    if (bytes >= MAPPED_BYTES)
        (void)madvise(memory, bytes, scattered ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
#else
    (void)memory, (void)bytes, (void)scattered;
#endif
}
