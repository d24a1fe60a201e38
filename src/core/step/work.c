#include "core/step/work.h"

#include "base/check.h"
#include "core/optimizer_private.h"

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

static optim_status append_dense(optim_optimizer *opt, int32_t slot) {
    const struct device_tensor *tensor = &opt->view.tensors[slot];
    const struct host_tensor *host = &opt->host_tensors[slot];
    const int64_t skipped = host->global.shard_first * dtype_bytes(tensor->layout.grad);
    return append_slice(&opt->work, (struct slice){.grad = (char *)host->gradient.dense + skipped,
                                                   .count = tensor->count,
                                                   .slot = slot,
                                                   .grad_dtype = tensor->layout.grad,
                                                   .advances = true});
}

static void append_sparse(optim_optimizer *opt, int32_t slot) {
    const struct device_tensor *tensor = &opt->view.tensors[slot];
    const struct host_tensor *host = &opt->host_tensors[slot];
    const optim_rows *rows = &host->gradient.rows;
    opt->work.sparse[opt->work.sparse_count++] =
        (struct sparse_item){.indices = rows->indices,
                             .values = rows->values,
                             .count = rows->count,
                             .row_count = host->global.count / tensor->row_width,
                             .slot = slot,
                             .grad_dtype = tensor->layout.grad,
                             .narrow_indices = rows->index_type == OPTIM_INDEX_I32};
}

static optim_status append_sum(optim_optimizer *opt, int32_t slot) {
    const struct device_tensor *tensor = &opt->view.tensors[slot];
    return append_slice(&opt->work, (struct slice){.grad = tensor->grad_sum,
                                                   .count = tensor->count,
                                                   .slot = slot,
                                                   .grad_dtype = sum_dtype_of(tensor),
                                                   .advances = true});
}

/* What a list is for. */
enum purpose { TO_STEP, TO_ADD };

static optim_status append(optim_optimizer *opt, enum purpose purpose, int32_t slot) {
    const struct host_tensor *host = &opt->host_tensors[slot];
    const bool is_held = holds_grad(&opt->view.tensors[slot]);
    if (purpose == TO_ADD && !is_held)
        return OPTIM_OK;
    if (purpose == TO_STEP && host->passes > 0)
        return append_sum(opt, slot);
    if (host->lost_gradient && !host->frozen && host->global.count > 0)
        return about_tensor(opt, slot,
                            FAIL(OPTIM_ERROR_INVALID,
                                 "it has had no gradient since optim_resize: call optim_set_grad "
                                 "or optim_set_rows, with NULL if it is to stand still"));
    if (host->frozen || !has_gradient(&host->gradient) || (purpose == TO_STEP && is_held))
        return OPTIM_OK;
    TRY(check_gradient_overlap(TENSORS_OF(opt), &opt->written, slot));
    if (host->gradient.dense)
        return append_dense(opt, slot);
    append_sparse(opt, slot);
    return OPTIM_OK;
}

static optim_status append_all(optim_optimizer *opt, enum purpose purpose) {
    FOR_EACH_IN_TABLE (TENSORS_OF(opt), slot)
        TRY(append(opt, purpose, slot));
    return OPTIM_OK;
}

static optim_status append_subset(optim_optimizer *opt, enum purpose purpose, const int64_t *ids,
                                  int64_t count) {
    TRY(check_count("id_count", count, INT64_MAX));
    if (count > 0)
        REQUIRE(ids);
    opt->listings++;
    for (int64_t i = 0; i < count; i++) {
        int32_t slot = 0;
        TRY(find_slot(opt, ids[i], &slot));
        struct host_tensor *host = &opt->host_tensors[slot];
        if (host->listing == opt->listings)
            return about_tensor(opt, slot, FAIL(OPTIM_ERROR_OVERLAP, "ids lists it twice"));
        if (purpose == TO_ADD && !holds_grad(&opt->view.tensors[slot]))
            return refuse_without_sum(opt, slot);
        host->listing = opt->listings;
        TRY(append(opt, purpose, slot));
    }
    return OPTIM_OK;
}

/* In entries. It follows the rows listed, never the size of their table. */
static size_t scratch_for(const struct backend_view *view, const struct sparse_item *item) {
    const struct backend *backend = view->device->backend;
    const size_t bytes = backend->row_sum_bytes
                             ? backend->row_sum_bytes(item->count, &view->tensors[item->slot])
                             : 0;
    return 2 * (size_t)item->count + round_up(bytes, sizeof(struct keyed)) / sizeof(struct keyed);
}

static optim_status assign_scratch(optim_optimizer *opt) {
    struct work_list *work = &opt->work;
    size_t entries = 0;
    work->measured_chunk_count = work->chunk_count;
    for (struct sparse_item *item = work->sparse; item < work->sparse + work->sparse_count;
         item++) {
        item->first_chunk = work->measured_chunk_count;
        TRY(add_chunks(&work->measured_chunk_count,
                       item->count * opt->view.tensors[item->slot].row_width));
        entries += scratch_for(&opt->view, item);
    }
    TRY(reserve_chunks(opt, work->measured_chunk_count));
    TRY(reserve_device_scratch(opt, &opt->row_scratch, entries * sizeof(struct keyed)));

    struct keyed *scratch = opt->row_scratch.memory;
    for (int32_t i = 0; entries > 0 && i < work->sparse_count; i++) {
        work->sparse[i].scratch = scratch;
        scratch += scratch_for(&opt->view, &work->sparse[i]);
    }
    return OPTIM_OK;
}

static optim_status list_anew(optim_optimizer *opt, enum purpose purpose, const int64_t *ids,
                              int64_t id_count) {
    mark_stale(opt, STALE_WORK);
    opt->work.count = opt->work.sparse_count = opt->work.chunk_count = 0;
    TRY(id_count == OPTIM_ALL_TENSORS ? append_all(opt, purpose)
                                      : append_subset(opt, purpose, ids, id_count));
    if (opt->work.settings.zero_grad)
        TRY(index_zeroed_gradients(&opt->view.heap, TENSORS_OF(opt), &opt->work, &opt->zeroed));
    return OPTIM_OK;
}

optim_status list_additions(optim_optimizer *opt, const int64_t *ids, int64_t id_count) {
    TRY(list_anew(opt, TO_ADD, ids, id_count));
    for (struct slice *slice = opt->work.slices; slice < opt->work.slices + opt->work.count;
         slice++)
        slice->pass = (int32_t)lesser(opt->host_tensors[slice->slot].passes, INT32_MAX);
    return OPTIM_OK;
}

optim_status list_work(optim_optimizer *opt, const int64_t *ids, int64_t id_count) {
    const bool whole = id_count == OPTIM_ALL_TENSORS;
    TRY(update_tables(opt));
    if (whole && !opt->stale.what)
        return OPTIM_OK;

    TRY(list_anew(opt, TO_STEP, ids, id_count));
    TRY(assign_scratch(opt));
    if (whole)
        opt->stale.what = 0;
    return OPTIM_OK;
}

optim_status begin_work(optim_optimizer *opt, struct work_list *work) {
    int32_t bad_slot = -1;
    const optim_status status = opt->view.device->backend->begin(&opt->view, work, &bad_slot);
    return bad_slot < 0 ? status : about_tensor(opt, bad_slot, status);
}

optim_status measure_work(optim_optimizer *opt, const struct work_list *work, bool add,
                          optim_measurement *measurement) {
    return opt->view.device->backend->measure(&opt->view, work, add, measurement);
}

optim_status apply_work(optim_optimizer *opt, const struct work_list *work,
                        const optim_measurement *measurement) {
    return opt->view.device->backend->apply(&opt->view, work, measurement);
}
