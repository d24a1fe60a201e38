#include "core/overlap.h"

#include "core/check.h"

/* A span is a `struct keyed`: its address, and tensor * SPAN_KINDS + kind. */
enum { STEP_COUNT = BUFFER_KINDS, SPAN_KINDS };

static struct keyed span_of(const void *address, int32_t id, int kind) {
    return (struct keyed){(uintptr_t)address, (uint64_t)id * SPAN_KINDS + (uint64_t)kind};
}

static uint64_t span_end(const struct plan *plan, struct keyed span) {
    const struct slot *slot = &plan->engine.slots[span.value / SPAN_KINDS];
    const int kind = (int)(span.value % SPAN_KINDS);
    if (kind == STEP_COUNT)
        return span.key + sizeof *slot->step;
    return span.key + (uint64_t)(slot->count * element_bytes(slot->layout, kind));
}

static const char *span_name(struct keyed span) {
    const int kind = (int)(span.value % SPAN_KINDS);
    return kind == STEP_COUNT ? "step" : buffer_name(kind);
}

static struct tensor_label span_owner(const struct plan *plan, struct keyed span) {
    const int64_t id = (int64_t)(span.value / SPAN_KINDS);
    return label_tensor(id, plan->records[id].name);
}

static optim_status overlap(const struct plan *plan, struct keyed a, struct keyed b) {
    return FAIL(OPTIM_ERROR_OVERLAP, "%s: %s overlaps %s of %s", span_owner(plan, a).text,
                span_name(a), span_name(b), span_owner(plan, b).text);
}

/* Counts the spans, and lists them too unless `spans` is NULL. */
static size_t list_written(const struct plan *plan, struct keyed *spans) {
    size_t count = 0;
    for (int32_t id = 0; id < plan->engine.slot_count; id++) {
        const struct slot *slot = &plan->engine.slots[id];
        for (int kind = 0; kind < SPAN_KINDS; kind++) {
            const void *address = kind == STEP_COUNT ? (void *)slot->step : slot->buffers.of[kind];
            if (!address || (kind != STEP_COUNT && slot->count == 0))
                continue;
            if (spans)
                spans[count] = span_of(address, id, kind);
            count++;
        }
    }
    return count;
}

optim_status index_written_buffers(struct plan *plan) {
    struct span_index *index = &plan->written;
    const size_t count = list_written(plan, NULL);
    index->count = 0;
    if (count == 0)
        return OPTIM_OK;
    TRY(heap_grow(&plan->engine.heap, 2 * count * sizeof(struct keyed), &index->storage));
    struct keyed *spans = index->storage.memory;
    list_written(plan, spans);
    spans = sort_by_key(spans, spans + count, count);
    for (size_t i = 1; i < count; i++)
        if (spans[i].key < span_end(plan, spans[i - 1]))
            return overlap(plan, spans[i], spans[i - 1]);
    index->spans = spans;
    index->count = count;
    return OPTIM_OK;
}

optim_status check_grad_overlap(const struct plan *plan, int32_t id) {
    const struct keyed grad = span_of(plan->records[id].grad, id, GRAD);
    const uint64_t end = span_end(plan, grad);
    if (end == grad.key || plan->written.count == 0)
        return OPTIM_OK;
    /* The spans are disjoint, so only the last that starts before the gradient ends can reach it.
     */
    const struct keyed *last = plan->written.spans;
    for (size_t left = plan->written.count; left > 1; left -= left / 2)
        last += last[left / 2].key < end ? left / 2 : 0;
    if (last->key < end && grad.key < span_end(plan, *last))
        return overlap(plan, grad, *last);
    return OPTIM_OK;
}
