/* The default allocator of host memory. */
#ifndef BASE_OS_PAGES_H
#define BASE_OS_PAGES_H

#include "optim.h"

enum { CACHE_LINE_BYTES = 64, PAGE_BYTES = 4096 };

/* From this size an allocation is mapped afresh. Its pages then cost nothing until they are used,
 * land on the memory node of the thread that updates them, and go back to the system when freed. */
enum { MAPPED_BYTES = 128 * 1024 };

/* Gives zeros, aligned to a cache line. */
optim_status host_allocate(size_t bytes, void **memory);
void host_release(void *memory, size_t bytes);

/* Tells the system whether all of such memory will be used, or only scattered pages. */
void advise_pages(void *memory, size_t bytes, bool scattered);

#endif
