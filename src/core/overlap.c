#include "core/overlap.h"

#include "base/sort.h"

/* A span is a `struct keyed`: its address, and tensor * SPAN_KINDS + kind. */
enum { ROW_VALUES = ALL_BUFFER_KINDS, ROW_INDICES, SPAN_KINDS };

struct extent {
    const void *start;
    int64_t bytes;
};

SHARED struct extent extent_of(const struct tensor_table *all, int32_t id, int kind) {
    const struct device_tensor *tensor = &all->tensors[id];
    const struct gradient *gradient = &all->host_tensors[id].gradient;
    const struct global_tensor *global = &all->host_tensors[id].global;
    const optim_rows *rows = &gradient->rows;
    switch (kind) {
    case ROW_VALUES:
        return (struct extent){rows->values, rows->count * tensor->row_width *
                                                 element_bytes(tensor->layout, GRAD)};
    case ROW_INDICES:
        return (struct extent){rows->indices, rows->count * index_bytes(rows)};
    case WEIGHTS:
    case GRAD:
        return (struct extent){kind == GRAD ? gradient->dense : global->weights,
                               global->count * element_bytes(tensor->layout, kind)};
    default:
        return (struct extent){buffer_memory(tensor, kind), buffer_bytes(tensor, kind)};
    }
}

static struct keyed span_of(struct extent extent, int32_t id, int kind) {
    return (struct keyed){(uintptr_t)extent.start, (uint64_t)id * SPAN_KINDS + (uint64_t)kind};
}

static int32_t span_tensor(struct keyed span) {
    return (int32_t)(span.value / SPAN_KINDS);
}

static int span_kind(struct keyed span) {
    return (int)(span.value % SPAN_KINDS);
}

static uint64_t span_end(const struct tensor_table *all, struct keyed span) {
    return span.key + (uint64_t)extent_of(all, span_tensor(span), span_kind(span)).bytes;
}

static const char *kind_name(int kind) {
    if (kind < ALL_BUFFER_KINDS)
        return buffer_name(kind);
    return kind == ROW_VALUES ? "rows.values" : "rows.indices";
}

static optim_status overlap(const struct tensor_table *all, const char *field, struct keyed other) {
    const int32_t id = span_tensor(other);
    return FAIL(OPTIM_ERROR_OVERLAP, "%s overlaps %s of %s", field, kind_name(span_kind(other)),
                label_tensor(id, all->host_tensors[id].name).text);
}

static optim_status tensor_overlap(const struct tensor_table *all, int32_t id, int kind,
                                   struct keyed other) {
    return with_tensor_context(overlap(all, kind_name(kind), other), id,
                               all->host_tensors[id].name);
}

/* Counts a span if it holds anything, and lists it too unless `spans` is NULL. */
SHARED size_t list_span(const struct tensor_table *all, int32_t id, int kind, struct keyed *spans,
                        size_t count) {
    const struct extent extent = extent_of(all, id, kind);
    if (!extent.start || extent.bytes == 0)
        return count;
    if (spans)
        spans[count] = span_of(extent, id, kind);
    return count + 1;
}

static size_t list_written(const struct tensor_table *all, struct keyed *spans) {
    size_t count = 0;
    for (int32_t id = 0; id < all->count; id++) {
        UNROLLED
        for (int kind = 0; kind < ALL_BUFFER_KINDS; kind++)
            if (kind != GRAD)
                count = list_span(all, id, kind, spans, count);
    }
    return count;
}

static size_t list_zeroed(const struct tensor_table *all, const struct work_list *work,
                          struct keyed *spans) {
    size_t count = 0;
    for (int32_t i = 0; i < work->count; i++)
        count = list_span(all, work->slices[i].id, GRAD, spans, count);
    for (int32_t i = 0; i < work->sparse_count; i++)
        count = list_span(all, work->sparse[i].id, ROW_VALUES, spans, count);
    return count;
}

/* Leaves it empty, with room to sort this many spans. */
static optim_status reserve_index(struct heap *heap, size_t most, struct span_index *index) {
    index->count = 0;
    return heap_grow(heap, 2 * most * sizeof(struct keyed), &index->storage);
}

/* For the `count` spans that have been listed in its storage. */
static optim_status sort_index(const struct tensor_table *all, size_t count,
                               struct span_index *index) {
    struct keyed *spans = index->storage.memory;
    if (!spans || count == 0)
        return OPTIM_OK;
    struct keyed *const spare = spans + count;
    spans = sort_by_key(spans, spare, count);
    uint64_t *ends = spans == spare ? index->storage.memory : spare;
    for (size_t i = 0; i < count; i++) {
        ends[i] = span_end(all, spans[i]);
        if (i > 0 && spans[i].key < ends[i - 1])
            return tensor_overlap(all, span_tensor(spans[i]), span_kind(spans[i]), spans[i - 1]);
    }
    index->spans = spans;
    index->ends = ends;
    index->count = count;
    return OPTIM_OK;
}

/* The span that an extent overlaps, or NULL. */
static const struct keyed *find_overlap(const struct span_index *index, struct extent extent) {
    if (!extent.start || extent.bytes == 0 || index->count == 0)
        return NULL;
    /* The spans are disjoint, so only the last that starts before the extent ends can reach it. */
    const uint64_t start = (uintptr_t)extent.start, end = start + (uint64_t)extent.bytes;
    const struct keyed *last = index->spans;
    for (size_t left = index->count; left > 1; left -= left / 2)
        last += last[left / 2].key < end ? left / 2 : 0;
    return last->key < end && start < index->ends[last - index->spans] ? last : NULL;
}

SHARED optim_status check_kind(const struct tensor_table *all, const struct span_index *index,
                               int32_t id, int kind) {
    const struct keyed *other = find_overlap(index, extent_of(all, id, kind));
    return other ? tensor_overlap(all, id, kind, *other) : OPTIM_OK;
}

optim_status index_written_buffers(struct heap *heap, const struct tensor_table *all,
                                   struct span_index *index) {
    TRY(reserve_index(heap, list_written(all, NULL), index));
    return sort_index(all, list_written(all, index->storage.memory), index);
}

optim_status index_zeroed_gradients(struct heap *heap, const struct tensor_table *all,
                                    const struct work_list *work, struct span_index *index) {
    TRY(reserve_index(heap, (size_t)all->count, index));
    TRY(sort_index(all, list_zeroed(all, work, index->storage.memory), index));
    for (int32_t i = 0; i < work->sparse_count; i++)
        TRY(check_kind(all, index, work->sparse[i].id, ROW_INDICES));
    return OPTIM_OK;
}

optim_status check_gradient_overlap(const struct tensor_table *all, const struct span_index *index,
                                    int32_t id) {
    if (all->host_tensors[id].gradient.dense)
        return check_kind(all, index, id, GRAD);
    TRY(check_kind(all, index, id, ROW_VALUES));
    return check_kind(all, index, id, ROW_INDICES);
}

optim_status check_argument_overlap(const struct tensor_table *all, const struct span_index *index,
                                    const char *field, const void *memory, size_t bytes) {
    const struct keyed *other = find_overlap(index, (struct extent){memory, (int64_t)bytes});
    return other ? overlap(all, field, *other) : OPTIM_OK;
}
