#include "core/tensors/overlap.h"

#include "base/sort.h"

/* A span's value tells its owner: slot * SPAN_KINDS + kind. */
enum { NO_OWNER = -1 };

static int32_t slot_of(int64_t owner) {
    return (int32_t)(owner / SPAN_KINDS);
}

static int kind_of(int64_t owner) {
    return (int)(owner % SPAN_KINDS);
}

SHARED struct span span_in(const struct tensor_table *all, int32_t slot, int kind) {
    struct span span = span_of(&all->tensors[slot], &all->host_tensors[slot], kind);
    span.value = (uint64_t)slot * SPAN_KINDS + (uint64_t)kind;
    return span;
}

static optim_status overlap(const struct tensor_table *all, const char *field, int64_t other) {
    const struct host_tensor *host = &all->host_tensors[slot_of(other)];
    return FAIL(OPTIM_ERROR_OVERLAP, "%s overlaps %s of %s", field, span_name(kind_of(other)),
                label_tensor(host->id, host->name).text);
}

static optim_status tensor_overlap(const struct tensor_table *all, int64_t owner, int64_t other) {
    const struct host_tensor *host = &all->host_tensors[slot_of(owner)];
    return with_tensor_context(overlap(all, span_name(kind_of(owner)), other), host->id,
                               host->name);
}

/* Counts a span if it holds anything, and lists it too unless `spans` is NULL. */
SHARED size_t list_span(const struct tensor_table *all, int32_t slot, int kind, struct keyed *spans,
                        size_t count) {
    const struct span span = span_in(all, slot, kind);
    if (span.start == span.end)
        return count;
    if (spans)
        spans[count] = (struct keyed){span.start, span.value};
    return count + 1;
}

static size_t list_written(const struct tensor_table *all, struct keyed *spans) {
    size_t count = 0;
    FOR_EACH_IN_TABLE (all, slot) {
        UNROLLED
        for (int kind = 0; kind < SPAN_KINDS; kind++)
            if (!is_gradient(kind))
                count = list_span(all, slot, kind, spans, count);
    }
    return count;
}

static size_t list_zeroed(const struct tensor_table *all, const struct work_list *work,
                          struct keyed *spans) {
    size_t count = 0;
    for (int32_t i = 0; i < work->count; i++)
        if (work->slices[i].grad != all->tensors[work->slices[i].slot].grad_sum)
            count = list_span(all, work->slices[i].slot, GRAD, spans, count);
    for (int32_t i = 0; i < work->sparse_count; i++)
        count = list_span(all, work->sparse[i].slot, ROW_VALUES, spans, count);
    return count;
}

/* Leaves it empty, with room to sort this many spans. */
static optim_status reserve_index(struct heap *heap, size_t most, struct span_index *index) {
    index->count = 0;
    clear_spans(&index->recent);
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
        const int64_t owner = (int64_t)spans[i].value;
        ends[i] = span_in(all, slot_of(owner), kind_of(owner)).end;
        if (i > 0 && spans[i].key < ends[i - 1])
            return tensor_overlap(all, owner, (int64_t)spans[i - 1].value);
    }
    index->spans = spans;
    index->ends = ends;
    index->count = count;
    return OPTIM_OK;
}

/* These give the owner of a span that overlaps this one, which is not empty. */

static int64_t find_sorted(const struct tensor_table *all, const struct span_index *index,
                           struct span span) {
    if (index->count == 0)
        return NO_OWNER;
    /* The spans are disjoint, so those that can reach it lead up to the last that starts in time.
     */
    const struct keyed *last = index->spans;
    for (size_t left = index->count; left > 1; left -= left / 2)
        last += last[left / 2].key < span.end ? left / 2 : 0;
    for (ptrdiff_t i = last - index->spans;
         last->key < span.end && i >= 0 && span.start < index->ends[i]; i--) {
        const int64_t owner = (int64_t)index->spans[i].value;
        if (is_gradient(kind_of(owner)) ||
            all->host_tensors[slot_of(owner)].indexing == AMONG_SORTED)
            return owner;
    }
    return NO_OWNER;
}

static bool is_current(const struct tensor_table *all, const struct span *recent) {
    const int64_t owner = (int64_t)recent->value;
    const struct span now = span_in(all, slot_of(owner), kind_of(owner));
    return all->host_tensors[slot_of(owner)].indexing == AMONG_RECENT &&
           now.start == recent->start && now.end == recent->end;
}

static int64_t find_recent(const struct tensor_table *all, const struct span_index *index,
                           struct span span) {
    for (const struct span *found; (found = find_span(&index->recent, span.start, span.end));
         span.end = found->start)
        if (found->value != span.value && is_current(all, found))
            return (int64_t)found->value;
    return NO_OWNER;
}

static int64_t find_overlap(const struct tensor_table *all, const struct span_index *index,
                            struct span span) {
    if (span.start == span.end)
        return NO_OWNER;
    const int64_t owner = find_sorted(all, index, span);
    return owner == NO_OWNER && index->recent.root ? find_recent(all, index, span) : owner;
}

SHARED optim_status check_kind(const struct tensor_table *all, const struct span_index *index,
                               int32_t slot, int kind) {
    const struct span span = span_in(all, slot, kind);
    const int64_t other = find_overlap(all, index, span);
    return other == NO_OWNER ? OPTIM_OK : tensor_overlap(all, (int64_t)span.value, other);
}

optim_status index_written_buffers(struct heap *heap, const struct tensor_table *all,
                                   struct span_index *index) {
    TRY(reserve_index(heap, list_written(all, NULL), index));
    return sort_index(all, list_written(all, index->storage.memory), index);
}

optim_status index_changed_buffers(struct heap *heap, const struct tensor_table *all,
                                   struct span_index *index, int32_t slot) {
    TRY(heap_reserve_spans(heap, SPAN_KINDS, &index->recent));
    for (int kind = 0; kind < SPAN_KINDS; kind++) {
        const struct span span = span_in(all, slot, kind);
        if (is_gradient(kind) || span.start == span.end)
            continue;
        TRY(check_kind(all, index, slot, kind));
        for (const struct span *old; (old = find_span(&index->recent, span.start, span.end));)
            remove_span(&index->recent, old->start);
        insert_span(&index->recent, span);
    }
    return OPTIM_OK;
}

optim_status index_zeroed_gradients(struct heap *heap, const struct tensor_table *all,
                                    const struct work_list *work, struct span_index *index) {
    TRY(reserve_index(heap, (size_t)all->count, index));
    TRY(sort_index(all, list_zeroed(all, work, index->storage.memory), index));
    for (int32_t i = 0; i < work->sparse_count; i++)
        TRY(check_kind(all, index, work->sparse[i].slot, ROW_INDICES));
    return OPTIM_OK;
}

optim_status check_gradient_overlap(const struct tensor_table *all, const struct span_index *index,
                                    int32_t slot) {
    if (all->host_tensors[slot].gradient.dense)
        return check_kind(all, index, slot, GRAD);
    TRY(check_kind(all, index, slot, ROW_VALUES));
    return check_kind(all, index, slot, ROW_INDICES);
}

optim_status check_argument_overlap(const struct tensor_table *all, const struct span_index *index,
                                    const char *field, const void *memory, size_t bytes) {
    struct span span = span_if_any(memory, (int64_t)bytes);
    span.value = (uint64_t)NO_OWNER;
    const int64_t other = find_overlap(all, index, span);
    return other == NO_OWNER ? OPTIM_OK : overlap(all, field, other);
}
