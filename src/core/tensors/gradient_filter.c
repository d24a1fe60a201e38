#include "core/tensors/gradient_filter.h"

static optim_status cover(struct span_tree *covered, struct heap *heap,
                          const struct tensor_table *all, int32_t slot) {
    for (int kind = 0; kind < SPAN_KINDS; kind++) {
        struct span span = span_of(&all->tensors[slot], &all->host_tensors[slot], kind);
        if (!is_gradient(kind) || span.start == span.end)
            continue;
        TRY(heap_reserve_spans(heap, 1, covered));
        for (const struct span *old; (old = find_span(covered, span.start, span.end));) {
            span.start = old->start < span.start ? old->start : span.start;
            span.end = old->end > span.end ? old->end : span.end;
            remove_span(covered, old->start);
        }
        insert_span(covered, span);
    }
    return OPTIM_OK;
}

/* Setting a gradient never allocates, so running out of room drops the filter too. */
void note_gradient(struct gradient_filter *filter, struct heap *heap,
                   const struct tensor_table *all, int32_t slot) {
    if (filter->changes_left == 0)
        return;
    const bool has_room = span_tree_bytes(&filter->covered, 2) <= filter->covered.storage.bytes;
    filter->changes_left = has_room && cover(&filter->covered, heap, all, slot) == OPTIM_OK
                               ? filter->changes_left - 1
                               : 0;
}

optim_status may_be_gradient(struct gradient_filter *filter, struct heap *heap,
                             const struct tensor_table *all, struct span span, bool *may_be) {
    if (filter->changes_left == 0) {
        clear_spans(&filter->covered);
        FOR_EACH_IN_TABLE (all, slot)
            TRY(cover(&filter->covered, heap, all, slot));
        TRY(heap_reserve_spans(heap, (size_t)all->count, &filter->covered));
        filter->changes_left = all->count;
    }
    *may_be = find_span(&filter->covered, span.start, span.end) != NULL;
    return OPTIM_OK;
}
