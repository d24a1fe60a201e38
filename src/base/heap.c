#include "base/heap.h"

#include <string.h>

#include "base/error.h"

static void release_to_caller(const struct device *device, enum place place,
                              struct allocation allocation) {
    const bool on_host = place == ON_HOST;
    device->allocator.release(device->allocator.user, allocation.memory, allocation.bytes,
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
        status = device->memory->zero(device, fresh, bytes);
    else if (!on_host) /* its zeroing may be queued, and a capture writes from another stream */
        status = device->memory->wait(device);

    if (status == OPTIM_OK)
        *memory = fresh;
    else
        release_to_caller(device, place, (struct allocation){fresh, bytes});
    return status;
}

static optim_status allocate(struct heap *heap, enum place place, size_t bytes,
                             struct allocation *allocation) {
    const struct device *device = heap->device;
    void *memory = NULL;
    if (device->allocator.allocate)
        TRY(allocate_from_caller(device, place, bytes, &memory));
    else if (place == ON_HOST)
        TRY(host_allocate(bytes, &memory));
    else
        TRY(device->memory->allocate(device, bytes, &memory));
    heap->bytes[place] += (int64_t)bytes;
    *allocation = (struct allocation){memory, bytes};
    return OPTIM_OK;
}

optim_status heap_allocate(struct heap *heap, enum place place, size_t bytes,
                           struct allocation *allocation) {
    if (place == ON_DEVICE)
        TRY(heap_reserve_spans(heap, 1, &heap->on_device));
    TRY(allocate(heap, place, bytes ? bytes : 1, allocation));
    if (place == ON_DEVICE)
        insert_span(&heap->on_device, span_at(allocation->memory, allocation->bytes));
    return OPTIM_OK;
}

void heap_release(struct heap *heap, enum place place, struct allocation *allocation) {
    const struct device *device = heap->device;
    const struct allocation old = *allocation;
    if (!old.memory)
        return;
    heap->bytes[place] -= (int64_t)old.bytes;
    *allocation = (struct allocation){0};
    if (place == ON_DEVICE)
        remove_span(&heap->on_device, (uintptr_t)old.memory);
    if (heap->keeps_all)
        return;
    optim_status status = OPTIM_OK;
    if (device->allocator.allocate) {
        if (place == ON_DEVICE)
            status = device->memory->wait(device);
        release_to_caller(device, place, old);
    } else if (place == ON_HOST) {
        host_release(old.memory, old.bytes);
    } else {
        status = device->memory->release(device, old.memory, old.bytes);
    }
    if (status != OPTIM_OK)
        heap->trouble = status;
}

static size_t grown(const struct allocation *allocation, size_t bytes) {
    return bytes > 2 * allocation->bytes ? bytes : 2 * allocation->bytes;
}

optim_status heap_grow(struct heap *heap, size_t bytes, struct allocation *allocation) {
    struct allocation larger;
    if (bytes <= allocation->bytes)
        return OPTIM_OK;
    TRY(allocate(heap, ON_HOST, grown(allocation, bytes), &larger));
    if (allocation->memory)
        memcpy(larger.memory, allocation->memory, allocation->bytes);
    heap_release(heap, ON_HOST, allocation);
    *allocation = larger;
    return OPTIM_OK;
}

optim_status heap_reserve_on_device(struct heap *heap, size_t bytes,
                                    struct allocation *allocation) {
    struct allocation larger;
    if (bytes <= allocation->bytes)
        return OPTIM_OK;
    TRY(heap_allocate(heap, ON_DEVICE, grown(allocation, bytes), &larger));
    heap_release(heap, ON_DEVICE, allocation);
    *allocation = larger;
    return OPTIM_OK;
}

optim_status heap_reserve_spans(struct heap *heap, size_t more, struct span_tree *tree) {
    return heap_grow(heap, span_tree_bytes(tree, more), &tree->storage);
}

bool heap_holds(const struct heap *heap, const void *address) {
    const struct span span = span_at(address, 1);
    return find_span(&heap->on_device, span.start, span.end) != NULL;
}

void heap_close(struct heap *heap) {
    heap_release(heap, ON_HOST, &heap->on_device.storage);
}

bool heap_maps_pages(const struct heap *heap) {
    return heap->device->ordinal == OPTIM_HOST && !heap->device->allocator.allocate;
}

void heap_advise(const struct heap *heap, const struct allocation *allocation, bool scattered) {
    if (heap_maps_pages(heap))
        advise_pages(allocation->memory, allocation->bytes, scattered);
}
