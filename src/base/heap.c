#include "base/heap.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"

/* The `device` and the `stream` that the caller's allocator is told. */
static int32_t ordinal_of(const struct device *device, enum place place) {
    if (place == ON_HOST || is_host(device))
        return OPTIM_HOST;
    return place == PINNED ? OPTIM_PINNED_HOST : device->ordinal;
}

static void *stream_of(const struct device *device, enum place place) {
    return place == ON_HOST ? NULL : device->stream;
}

static void release_to_caller(const struct device *device, enum place place,
                              struct allocation allocation) {
    device->allocator.release(device->allocator.user, allocation.memory, allocation.bytes,
                              ordinal_of(device, place), stream_of(device, place));
}

static optim_status make_ready(const struct device *device, enum place place, void *fresh,
                               size_t bytes) {
    if (place == PINNED)
        TRY(device->memory->check_state_pointer(device, "what the allocator returned", fresh));
    if (place == ON_HOST) {
        if (!device->allocator.zeroes)
            memset(fresh, 0, bytes);
        return OPTIM_OK;
    }
    /* Its own zeroing may be queued, and a capture writes from another stream. */
    return device->allocator.zeroes ? device->memory->wait(device)
                                    : device->memory->zero(device, fresh, bytes);
}

static optim_status allocate_from_caller(const struct device *device, enum place place,
                                         size_t bytes, void **memory) {
    const size_t alignment = place == ON_HOST ? CACHE_LINE_BYTES : device->alignment;
    void *fresh = device->allocator.allocate(device->allocator.user, bytes, alignment,
                                             ordinal_of(device, place), stream_of(device, place));
    if (!fresh)
        return out_of_memory(bytes);
    const optim_status status =
        (uintptr_t)fresh % alignment == 0
            ? make_ready(device, place, fresh, bytes)
            : FAIL(OPTIM_ERROR_INVALID,
                   "the allocator returned %#" PRIxPTR ", not aligned to %zu bytes",
                   (uintptr_t)fresh, alignment);
    if (status == OPTIM_OK)
        *memory = fresh;
    else
        release_to_caller(device, place, (struct allocation){fresh, bytes});
    return status;
}

optim_status allocate_at(const struct device *device, enum place place, size_t bytes,
                         void **memory) {
    if (device->allocator.allocate)
        return allocate_from_caller(device, place, bytes, memory);
    if (place == ON_HOST)
        return host_allocate(bytes, memory);
    return place == PINNED ? device->memory->allocate_pinned(device, bytes, memory)
                           : device->memory->allocate(device, bytes, memory);
}

optim_status release_from(const struct device *device, enum place place,
                          struct allocation allocation) {
    if (device->allocator.allocate) {
        const optim_status status = place == ON_HOST ? OPTIM_OK : device->memory->wait(device);
        release_to_caller(device, place, allocation);
        return status;
    }
    if (place == ON_HOST) {
        host_release(allocation.memory, allocation.bytes);
        return OPTIM_OK;
    }
    return place == PINNED
               ? device->memory->release_pinned(device, allocation.memory, allocation.bytes)
               : device->memory->release(device, allocation.memory, allocation.bytes);
}

static struct device ordinal_for(const struct heap *heap) {
    struct device device = *heap->device;
    device.has_pool &= !heap->avoids_pool;
    return device;
}

static optim_status allocate(struct heap *heap, enum place place, size_t bytes,
                             struct allocation *allocation) {
    const struct device device = ordinal_for(heap);
    void *memory = NULL;
    TRY(allocate_at(&device, place, bytes, &memory));
    heap->bytes[place] += (int64_t)bytes;
    *allocation = (struct allocation){memory, bytes};
    return OPTIM_OK;
}

optim_status heap_allocate(struct heap *heap, enum place place, size_t bytes,
                           struct allocation *allocation) {
    if (place != ON_HOST)
        TRY(heap_reserve_spans(heap, 1, &heap->on_device));
    TRY(allocate(heap, place, bytes ? bytes : 1, allocation));
    if (place != ON_HOST)
        insert_span(&heap->on_device, span_at(allocation->memory, allocation->bytes));
    return OPTIM_OK;
}

void heap_release(struct heap *heap, enum place place, struct allocation *allocation) {
    const struct allocation old = *allocation;
    if (!old.memory)
        return;
    heap->bytes[place] -= (int64_t)old.bytes;
    *allocation = (struct allocation){0};
    if (place != ON_HOST)
        remove_span(&heap->on_device, (uintptr_t)old.memory);
    const struct device device = ordinal_for(heap);
    const optim_status status = heap->keeps_all ? OPTIM_OK : release_from(&device, place, old);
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

void *bump_allocate(struct bump_allocator *bump, int64_t count, size_t each) {
    char *part = bump->memory ? bump->memory + bump->used : NULL;
    bump->used += round_up((size_t)count * each, CACHE_LINE_BYTES);
    return part;
}
