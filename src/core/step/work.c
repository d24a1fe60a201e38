#include "core/step/work.h"

#include "base/check.h"
#include "core/plan_private.h"

static optim_status add_chunks(int32_t *total, int64_t elements) {
    if (chunks_in(elements) > INT32_MAX - *total)
        return FAIL(OPTIM_ERROR_INVALID, "the gradients of one step hold more than 2^44 elements");
    *total += (int32_t)chunks_in(elements);
    return OPTIM_OK;
}

inline optim_status append_slice(struct work_list *work, struct slice slice) {
    slice.first_chunk = work->chunk_count;
    work->slices[work->count] = slice;
    work->grains_before[work->count + 1] =
        work->grains_before[work->count] + grains_in(slice.count);
    work->count++;
    TRY(add_chunks(&work->chunk_count, slice.count));
    work->measured_chunk_count = work->chunk_count;
    return OPTIM_OK;
}

static optim_status append_dense(struct plan *plan, int32_t slot) {
    const struct device_tensor *tensor = &plan->engine.tensors[slot];
    const struct host_tensor *host = &plan->host_tensors[slot];
    const int64_t skipped = host->global.first_kept * dtype_bytes(tensor->layout.grad);
    return append_slice(&plan->work, (struct slice){.grad = (char *)host->gradient.dense + skipped,
                                                    .count = tensor->count,
                                                    .slot = slot,
                                                    .grad_dtype = tensor->layout.grad,
                                                    .advances = true});
}

static void append_sparse(struct plan *plan, int32_t slot) {
    const struct device_tensor *tensor = &plan->engine.tensors[slot];
    const struct host_tensor *host = &plan->host_tensors[slot];
    const optim_rows *rows = &host->gradient.rows;
    plan->work.sparse[plan->work.sparse_count++] =
        (struct sparse_item){.indices = rows->indices,
                             .values = rows->values,
                             .count = rows->count,
                             .row_count = host->global.count / tensor->row_width,
                             .slot = slot,
                             .grad_dtype = tensor->layout.grad,
                             .narrow_indices = rows->index_type == OPTIM_INDEX_I32};
}

static optim_status append(struct plan *plan, int32_t slot) {
    const struct host_tensor *host = &plan->host_tensors[slot];
    if (host->lost_gradient && !host->frozen && host->global.count > 0)
        return about_tensor(plan, slot,
                            FAIL(OPTIM_ERROR_INVALID,
                                 "it has had no gradient since optim_resize: call optim_set_grad "
                                 "or optim_set_rows, with NULL if it is to stand still"));
    if (host->frozen || !has_gradient(&host->gradient))
        return OPTIM_OK;
    TRY(check_gradient_overlap(TENSORS_OF(plan), &plan->written, slot));
    if (host->gradient.dense)
        return append_dense(plan, slot);
    append_sparse(plan, slot);
    return OPTIM_OK;
}

static optim_status append_all(struct plan *plan) {
    FOR_EACH_IN_TABLE (TENSORS_OF(plan), slot)
        TRY(append(plan, slot));
    return OPTIM_OK;
}

static optim_status append_subset(struct plan *plan, const int64_t *ids, int64_t count) {
    TRY(check_count("id_count", count, INT64_MAX));
    if (count > 0)
        REQUIRE(ids);
    plan->listings++;
    for (int64_t i = 0; i < count; i++) {
        int32_t slot = 0;
        TRY(plan_find_slot(plan, ids[i], &slot));
        struct host_tensor *host = &plan->host_tensors[slot];
        if (host->listing == plan->listings)
            return about_tensor(plan, slot, FAIL(OPTIM_ERROR_OVERLAP, "ids lists it twice"));
        host->listing = plan->listings;
        TRY(append(plan, slot));
    }
    return OPTIM_OK;
}

/* In entries. It follows the rows listed, never the size of their table. */
static size_t scratch_for(const struct engine *engine, const struct sparse_item *item) {
    const struct backend *backend = engine->device->backend;
    const size_t bytes = backend->row_sum_bytes
                             ? backend->row_sum_bytes(item->count, &engine->tensors[item->slot])
                             : 0;
    return 2 * (size_t)item->count + round_up(bytes, sizeof(struct keyed)) / sizeof(struct keyed);
}

static optim_status assign_scratch(struct plan *plan) {
    struct work_list *work = &plan->work;
    size_t entries = 0;
    work->measured_chunk_count = work->chunk_count;
    for (struct sparse_item *item = work->sparse; item < work->sparse + work->sparse_count;
         item++) {
        item->first_chunk = work->measured_chunk_count;
        TRY(add_chunks(&work->measured_chunk_count,
                       item->count * plan->engine.tensors[item->slot].row_width));
        entries += scratch_for(&plan->engine, item);
    }
    TRY(plan_reserve_chunks(plan, work->measured_chunk_count));
    TRY(plan_reserve_scratch(plan, &plan->row_scratch, entries * sizeof(struct keyed)));

    struct keyed *scratch = plan->row_scratch.memory;
    for (int32_t i = 0; entries > 0 && i < work->sparse_count; i++) {
        work->sparse[i].scratch = scratch;
        scratch += scratch_for(&plan->engine, &work->sparse[i]);
    }
    return OPTIM_OK;
}

optim_status list_work(struct plan *plan, const int64_t *ids, int64_t id_count) {
    const bool whole = id_count == OPTIM_ALL_TENSORS;
    TRY(plan_update_tables(plan));
    if (whole && plan_work_is_current(plan))
        return OPTIM_OK;

    plan_work_changed(plan);
    plan->work.count = plan->work.sparse_count = plan->work.chunk_count = 0;
    TRY(whole ? append_all(plan) : append_subset(plan, ids, id_count));
    if (plan->work.settings.zero_grad)
        TRY(index_zeroed_gradients(&plan->engine.heap, TENSORS_OF(plan), &plan->work,
                                   &plan->zeroed));
    TRY(assign_scratch(plan));
    if (whole)
        plan_work_listed(plan);
    return OPTIM_OK;
}

optim_status plan_begin(struct plan *plan, struct work_list *work) {
    int32_t bad_slot = -1;
    const optim_status status = plan->engine.device->backend->begin(&plan->engine, work, &bad_slot);
    return bad_slot < 0 ? status : about_tensor(plan, bad_slot, status);
}

optim_status plan_measure(struct plan *plan, const struct work_list *work, bool add,
                          optim_measurement *measurement) {
    return plan->engine.device->backend->measure(&plan->engine, work, add, measurement);
}

optim_status plan_apply(struct plan *plan, const struct work_list *work,
                        const optim_measurement *measurement) {
    return plan->engine.device->backend->apply(&plan->engine, work, measurement);
}
