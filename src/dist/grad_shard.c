#include "dist/grad_shard.h"

static optim_status allow_growth(const optim_optimizer *opt, const struct allocation *allocation) {
    static const char action[] = "make room for a larger sharded call than any before";
    return allocation->memory ? check_can_reallocate(opt, action)
                              : check_not_capturing(opt, action);
}

optim_status reserve_exactly(optim_optimizer *opt, size_t bytes, struct allocation *allocation) {
    if (bytes <= allocation->bytes)
        return OPTIM_OK;
    TRY(allow_growth(opt, allocation));
    heap_release(heap_of(opt), ON_DEVICE, allocation);
    TRY(heap_allocate(heap_of(opt), ON_DEVICE, bytes, allocation));
    heap_advise(heap_of(opt), allocation, false);
    return OPTIM_OK;
}

optim_status reserve_amply(optim_optimizer *opt, size_t bytes, struct allocation *allocation) {
    if (bytes <= allocation->bytes)
        return OPTIM_OK;
    TRY(allow_growth(opt, allocation));
    return heap_reserve_on_device(heap_of(opt), bytes, allocation);
}

void release_dense_averages(optim_optimizer *opt, struct grad_shards *table) {
    for (int32_t slot = 0; table->dense_bytes > 0 && slot < table->slot_count; slot++) {
        struct grad_shard *shard = grad_shard_of(table, slot);
        table->dense_bytes -= shard->dense.bytes;
        heap_release(heap_of(opt), ON_DEVICE, &shard->dense);
        shard->holds = HOLDS_NOTHING;
    }
}

void release_grad_shards(optim_optimizer *opt, struct grad_shards *table) {
    release_dense_averages(opt, table);
    for (int32_t slot = 0; slot < table->slot_count; slot++)
        heap_release(heap_of(opt), ON_DEVICE, &grad_shard_of(table, slot)->rows);
    heap_release(heap_of(opt), ON_HOST, &table->by_slot);
    *table = (struct grad_shards){0};
}

optim_status follow_slots(optim_optimizer *opt, struct grad_shards *table) {
    if (table->next_id == next_id_of(opt))
        return OPTIM_OK;
    release_grad_shards(opt, table);
    TRY(heap_grow(heap_of(opt), (size_t)slot_count_of(opt) * sizeof(struct grad_shard),
                  &table->by_slot));
    table->slot_count = slot_count_of(opt);
    table->next_id = next_id_of(opt);
    return OPTIM_OK;
}

optim_status reserve_dense_averages(optim_optimizer *opt, struct grad_shards *table) {
    for (int32_t i = 0; i < work_of(opt)->count; i++) {
        const int32_t slot = work_of(opt)->slices[i].slot;
        const struct device_tensor *tensor = tensor_at(opt, slot);
        struct allocation *dense = &grad_shard_of(table, slot)->dense;
        if (dense->memory)
            continue;
        TRY(reserve_exactly(opt, averaged_bytes(tensor, tensor->count), dense));
        table->dense_bytes += dense->bytes;
    }
    return OPTIM_OK;
}

/* A program may change a gradient between measuring and applying it. A GPU would have to wait to
 * find that out, and so does not allow it. */
static uint64_t fingerprint_of(const optim_optimizer *opt, int32_t slot) {
    const struct device *device = device_of(opt);
    const struct device_tensor *tensor = tensor_at(opt, slot);
    const struct host_tensor *host = host_tensor_at(opt, slot);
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

void note_averages(const optim_optimizer *opt, const struct grad_shards *table) {
    const struct work_list *work = work_of(opt);
    for (int32_t i = 0; i < items_in(work); i++) {
        struct grad_shard *shard = grad_shard_of(table, slot_of_item(work, i));
        shard->holds = i < work->count ? HOLDS_DENSE : HOLDS_ROWS;
        shard->fingerprint = fingerprint_of(opt, slot_of_item(work, i));
    }
}

void forget_averages(const optim_optimizer *opt, const struct grad_shards *table) {
    for (int32_t i = 0; i < items_in(work_of(opt)); i++)
        grad_shard_of(table, slot_of_item(work_of(opt), i))->holds = HOLDS_NOTHING;
}

bool holds_averages(const optim_optimizer *opt, const struct grad_shards *table) {
    const struct work_list *work = work_of(opt);
    for (int32_t i = 0; i < items_in(work); i++) {
        const struct grad_shard *shard = grad_shard_of(table, slot_of_item(work, i));
        if (shard->holds != (i < work->count ? HOLDS_DENSE : HOLDS_ROWS) ||
            shard->fingerprint != fingerprint_of(opt, slot_of_item(work, i)))
            return false;
    }
    return true;
}
