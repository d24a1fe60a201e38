#include "dist/dense/kept.h"

#include "dist/scratch.h"

void release_dense_averages(struct plan *plan, struct kept_table *table) {
    for (int32_t slot = 0; table->dense_bytes > 0 && slot < table->slot_count; slot++) {
        struct kept *kept = kept_of(table, slot);
        table->dense_bytes -= kept->dense.bytes;
        heap_release(plan_heap(plan), ON_DEVICE, &kept->dense);
        kept->holds = HOLDS_NOTHING;
    }
}

void release_kept(struct plan *plan, struct kept_table *table) {
    release_dense_averages(plan, table);
    for (int32_t slot = 0; slot < table->slot_count; slot++)
        heap_release(plan_heap(plan), ON_DEVICE, &kept_of(table, slot)->rows);
    heap_release(plan_heap(plan), ON_HOST, &table->by_slot);
    *table = (struct kept_table){0};
}

optim_status follow_slots(struct plan *plan, struct kept_table *table) {
    if (table->next_id == plan_next_id(plan))
        return OPTIM_OK;
    release_kept(plan, table);
    TRY(heap_grow(plan_heap(plan), (size_t)plan_slot_count(plan) * sizeof(struct kept),
                  &table->by_slot));
    table->slot_count = plan_slot_count(plan);
    table->next_id = plan_next_id(plan);
    return OPTIM_OK;
}

optim_status reserve_dense_averages(struct plan *plan, struct kept_table *table) {
    for (int32_t i = 0; i < plan_work(plan)->count; i++) {
        const int32_t slot = plan_work(plan)->slices[i].slot;
        const struct device_tensor *tensor = plan_tensor(plan, slot);
        struct allocation *dense = &kept_of(table, slot)->dense;
        if (dense->memory)
            continue;
        TRY(reserve_exactly(plan, averaged_bytes(tensor, tensor->count), dense));
        table->dense_bytes += dense->bytes;
    }
    return OPTIM_OK;
}

/* A program may change a gradient between measuring and applying it. A GPU would have to wait to
 * find that out, and so does not allow it. */
static uint64_t fingerprint_of(const struct plan *plan, int32_t slot) {
    const struct device *device = plan_device(plan);
    const struct device_tensor *tensor = plan_tensor(plan, slot);
    const struct host_tensor *host = plan_host_tensor(plan, slot);
    const optim_rows *rows = &host->gradient.rows;
    const size_t width = (size_t)element_bytes(tensor->layout, GRAD);
    if (!device->backend->fingerprint)
        return 0;
    if (host->gradient.dense)
        return device->backend->fingerprint(device, host->gradient.dense,
                                            (size_t)host->global.count * width);
    return mixed(device->backend->fingerprint(device, rows->indices,
                                              (size_t)(rows->count * index_bytes(rows))),
                 device->backend->fingerprint(device, rows->values,
                                              (size_t)(rows->count * tensor->row_width) * width));
}

void note_averages(const struct plan *plan, const struct kept_table *table) {
    const struct work_list *work = plan_work(plan);
    for (int32_t i = 0; i < items_in(work); i++) {
        struct kept *kept = kept_of(table, slot_of_item(work, i));
        kept->holds = i < work->count ? HOLDS_DENSE : HOLDS_ROWS;
        kept->fingerprint = fingerprint_of(plan, slot_of_item(work, i));
    }
}

void forget_averages(const struct plan *plan, const struct kept_table *table) {
    for (int32_t i = 0; i < items_in(plan_work(plan)); i++)
        kept_of(table, slot_of_item(plan_work(plan), i))->holds = HOLDS_NOTHING;
}

bool holds_averages(const struct plan *plan, const struct kept_table *table) {
    const struct work_list *work = plan_work(plan);
    for (int32_t i = 0; i < items_in(work); i++) {
        const struct kept *kept = kept_of(table, slot_of_item(work, i));
        if (kept->holds != (i < work->count ? HOLDS_DENSE : HOLDS_ROWS) ||
            kept->fingerprint != fingerprint_of(plan, slot_of_item(work, i)))
            return false;
    }
    return true;
}
