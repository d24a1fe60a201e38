#include "base/pool.h"

#include "base/error.h"

enum { LEAST_BUFFERS_IN_SLAB = 4 };

/* It lies at the start of its own memory. */
struct slab {
    size_t capacity, used;
    int32_t pool;
    int32_t buffers;
    bool has_gap;
};

bool pools_take(const struct heap *heap, size_t bytes) {
    return heap_maps_pages(heap) && bytes < MAPPED_BYTES && heap->slabs_with_gaps == 0;
}

/* Only the part in use is counted, since the rest is never touched. */
static void use_up_to(struct heap *heap, struct slab *slab, size_t end) {
    heap->bytes[ON_DEVICE] += (int64_t)end - (int64_t)slab->used;
    slab->used = end;
}

static optim_status open_slab(struct heap *heap, int pool, size_t bytes) {
    const size_t start =
        round_up(sizeof(struct slab), CACHE_LINE_BYTES) + (size_t)pool * STAGGER_BYTES;
    const size_t wanted = start + LEAST_BUFFERS_IN_SLAB * round_up(bytes, CACHE_LINE_BYTES);
    const size_t capacity = wanted > MAPPED_BYTES ? wanted : MAPPED_BYTES;
    void *memory = NULL;
    TRY(heap_reserve_spans(heap, 1, &heap->on_device));
    TRY(host_allocate(capacity, &memory));
    insert_span(&heap->on_device, span_at(memory, capacity));
    heap->open_slabs[pool] = memory;
    *heap->open_slabs[pool] = (struct slab){.capacity = capacity, .pool = pool};
    use_up_to(heap, memory, start);
    return OPTIM_OK;
}

optim_status pool_allocate(struct heap *heap, int pool, size_t bytes, size_t alignment,
                           struct slab **slab, void **memory) {
    const struct slab *open = heap->open_slabs[pool];
    if (!open || round_up(open->used, alignment) + bytes > open->capacity)
        TRY(open_slab(heap, pool, bytes));
    *slab = heap->open_slabs[pool];
    const size_t start = round_up((*slab)->used, alignment);
    use_up_to(heap, *slab, start + bytes);
    (*slab)->buffers++;
    *memory = (char *)*slab + start;
    return OPTIM_OK;
}

void pool_release(struct heap *heap, struct slab **slab) {
    struct slab *holder = *slab;
    if (!holder)
        return;
    *slab = NULL;
    heap->slabs_with_gaps += !holder->has_gap;
    holder->has_gap = true;
    if (--holder->buffers > 0)
        return;
    heap->slabs_with_gaps--;
    if (heap->open_slabs[holder->pool] == holder)
        heap->open_slabs[holder->pool] = NULL;
    use_up_to(heap, holder, 0);
    remove_span(&heap->on_device, (uintptr_t)holder);
    if (!heap->keeps_all)
        host_release(holder, holder->capacity);
}
