#include "base/heap.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/backend.h"
#include "base/error.h"

static optim_status out_of_memory(size_t bytes) {
    return FAIL(OPTIM_ERROR_OUT_OF_MEMORY, "could not allocate %zu bytes", bytes);
}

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

static void release_to_caller(const struct device *device, enum place place, struct block block) {
    const bool on_host = place == ON_HOST;
    device->allocator.release(device->allocator.user, block.memory, block.bytes,
                              on_host ? OPTIM_HOST : device->ordinal,
                              on_host ? NULL : device->stream);
}

static optim_status allocate_from_caller(const struct device *device, enum place place,
                                         size_t bytes, void **memory) {
    const optim_allocator *allocator = &device->allocator;
    const bool on_host = place == ON_HOST;
    const size_t alignment = on_host ? CACHE_LINE_BYTES : device->alignment;
    void *fresh = allocator->allocate(allocator->user, bytes, alignment,
                                      on_host ? OPTIM_HOST : device->ordinal,
                                      on_host ? NULL : device->stream);
    if (!fresh)
        return out_of_memory(bytes);

    optim_status status = OPTIM_OK;
    if ((uintptr_t)fresh % alignment != 0)
        status = FAIL(OPTIM_ERROR_INVALID, "the allocator returned %p, not aligned to %zu bytes",
                      fresh, alignment);
    else if (!allocator->zeroes && on_host)
        memset(fresh, 0, bytes);
    else if (!allocator->zeroes)
        status = device->backend->zero(device, fresh, bytes);

    if (status == OPTIM_OK)
        *memory = fresh;
    else
        release_to_caller(device, place, (struct block){fresh, bytes});
    return status;
}

optim_status heap_allocate(struct heap *heap, enum place place, size_t bytes, struct block *block) {
    const struct device *device = heap->device;
    void *memory = NULL;
    if (bytes == 0)
        bytes = 1;
    if (device->allocator.allocate)
        TRY(allocate_from_caller(device, place, bytes, &memory));
    else if (place == ON_HOST)
        TRY(host_allocate(bytes, &memory));
    else
        TRY(device->backend->allocate(device, bytes, &memory));
    heap->bytes[place] += (int64_t)bytes;
    *block = (struct block){memory, bytes};
    return OPTIM_OK;
}

void heap_release(struct heap *heap, enum place place, struct block *block) {
    const struct device *device = heap->device;
    const struct block old = *block;
    if (!old.memory)
        return;
    heap->bytes[place] -= (int64_t)old.bytes;
    *block = (struct block){0};
    optim_status status = OPTIM_OK;
    if (device->allocator.allocate) {
        if (place == ON_DEVICE)
            status = device->backend->wait(device);
        release_to_caller(device, place, old);
    } else if (place == ON_HOST) {
        host_release(old.memory, old.bytes);
    } else {
        status = device->backend->release(device, old.memory, old.bytes);
    }
    if (status != OPTIM_OK)
        heap->trouble = status;
}

static optim_status enlarge(struct heap *heap, enum place place, size_t bytes,
                            struct block *block) {
    if (bytes <= block->bytes)
        return OPTIM_OK;
    struct block larger;
    TRY(heap_allocate(heap, place, bytes > 2 * block->bytes ? bytes : 2 * block->bytes, &larger));
    if (place == ON_HOST && block->memory)
        memcpy(larger.memory, block->memory, block->bytes);
    heap_release(heap, place, block);
    *block = larger;
    return OPTIM_OK;
}

optim_status heap_grow(struct heap *heap, size_t bytes, struct block *block) {
    return enlarge(heap, ON_HOST, bytes, block);
}

optim_status heap_reserve_on_device(struct heap *heap, size_t bytes, struct block *block) {
    return enlarge(heap, ON_DEVICE, bytes, block);
}

bool heap_maps_pages(const struct heap *heap) {
    return heap->device->ordinal == OPTIM_HOST && !heap->device->allocator.allocate;
}

void heap_advise(const struct heap *heap, const struct block *block, bool scattered) {
    if (!heap_maps_pages(heap) || block->bytes < MAPPED_BYTES)
        return;
    /* Huge pages save page faults and TLB misses, but one row would make a whole one resident. It
     * is only advice, so a refusal does not matter. */
    (void)madvise(block->memory, block->bytes, scattered ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
}
