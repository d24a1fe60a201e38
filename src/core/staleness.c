/* Noting what has changed in an optimizer, and catching up with it before a step.
 *
 * A few changed tensors are handled one by one. Once changes have piled up in proportion to the
 * optimizer's size, starting afresh is faster, and its cost is shared among them. */
#include "base/check.h"
#include "core/optimizer_private.h"

enum { SLOTS_FOR_EACH_CHANGE = 4 };

static void add_to_totals(optim_optimizer *opt, int32_t slot, int64_t times) {
    const struct device_tensor *tensor = &opt->view.tensors[slot];
    struct totals *totals = &opt->totals;
    totals->sparse_tensors += times * (tensor->sparsity != OPTIM_DENSE);
    totals->measurements += times * (tensor->measurement != NULL);
    totals->grad_sums += times * holds_grad(tensor);
    if (!has_state(tensor))
        return;
    totals->emas += times * tensor->layout.ema;
    opt->view.has_stamps |= has_stamps(tensor);
    if (tensor->sparsity == OPTIM_DENSE)
        totals->dense_chunks += times * chunks_in(tensor->count);
    if (opt->host_tensors[slot].owns_state)
        FOR_EACH_STATE (kind)
            totals->owned_bytes[row_of(kind)] += times * (int64_t)state_bytes(tensor, kind);
}

void tensor_will_change(optim_optimizer *opt, int32_t slot) {
    add_to_totals(opt, slot, -1);
}

void tensor_changed(optim_optimizer *opt, int32_t slot) {
    struct staleness *stale = &opt->stale;
    enum indexing *indexing = &opt->host_tensors[slot].indexing;
    add_to_totals(opt, slot, 1);
    if (*indexing == NOT_INDEXED || stale->what & STALE_ALL)
        return;
    *indexing = NOT_INDEXED;
    ((int32_t *)stale->changed.memory)[stale->changed_count++] = slot;
    stale->changes_since_sort++;
    mark_stale(opt, STALE_SOME);
}

static struct range below(struct range range, int32_t end) {
    return (struct range){range.first, (int32_t)lesser(range.end, end)};
}

optim_status publish_settings(optim_optimizer *opt, struct range configs, struct range tensors) {
    struct backend_view *view = &opt->view;
    struct staleness *stale = &opt->stale;
    if (stale->what & STALE_ALL)
        return OPTIM_OK;
    if (stale->what & STALE_SETTINGS)
        configs = tensors = (struct range){0, INT32_MAX};
    mark_stale(opt, STALE_SETTINGS); /* in case it fails half way */
    TRY(view->device->backend->publish(view, below(configs, stale->known_groups),
                                       below(tensors, stale->known_slots)));
    stale->what &= ~(unsigned)STALE_SETTINGS;
    return OPTIM_OK;
}

/* Room for every tensor, so that dense gradients can come and go without an allocation. */
static optim_status reserve_work(optim_optimizer *opt) {
    struct heap *heap = &opt->view.heap;
    const size_t count = (size_t)opt->view.tensor_count;
    const size_t sparse_count = (size_t)opt->totals.sparse_tensors;
    TRY(heap_grow(heap, count * sizeof(struct slice), &opt->slice_storage));
    opt->work.slices = opt->slice_storage.memory;
    TRY(heap_grow(heap, (count + 1) * sizeof(int64_t), &opt->grain_storage));
    opt->work.grains_before = opt->grain_storage.memory;
    TRY(heap_grow(heap, (sparse_count + 1) * sizeof(struct sparse_item), &opt->sparse_storage));
    opt->work.sparse = opt->sparse_storage.memory;
    return reserve_chunks(opt, lesser(opt->totals.dense_chunks, INT32_MAX));
}

static optim_status make_control(optim_optimizer *opt) {
    struct backend_view *view = &opt->view;
    const struct control before_any_step = {
        .decision = {.grad_norm = (double)NAN, .clip = 1, .next_loss_scale = 1},
        .lr_multiplier = 1,
        .starts_ema = 1};
    TRY(heap_allocate(&view->heap, ON_DEVICE, sizeof(struct control), &view->control));
    const optim_status status =
        device_copy(view->device, control_of(view), &before_any_step, sizeof before_any_step);
    if (status != OPTIM_OK)
        heap_release(&view->heap, ON_DEVICE, &view->control);
    return status;
}

static optim_status index_all(optim_optimizer *opt) {
    struct backend_view *view = &opt->view;
    mark_stale(opt, STALE_SETTINGS);
    opt->stale.changes_since_sort = 0;
    opt->totals = (struct totals){0};
    FOR_EACH_IN_TABLE (TENSORS_OF(opt), slot) {
        add_to_totals(opt, slot, 1);
        opt->host_tensors[slot].indexing = AMONG_SORTED;
    }
    TRY(index_written_buffers(&view->heap, TENSORS_OF(opt), &opt->written));
    TRY(reserve_work(opt));
    if (!view->control.memory)
        TRY(make_control(opt));
    return view->device->backend->reserve(view, NULL);
}

static optim_status index_changed(optim_optimizer *opt) {
    struct backend_view *view = &opt->view;
    const struct changed_tensors changed = {opt->stale.changed.memory, opt->stale.changed_count,
                                            opt->stale.known_groups};
    for (int32_t i = 0; i < changed.count; i++) {
        opt->host_tensors[changed.slots[i]].indexing = AMONG_RECENT;
        TRY(index_changed_buffers(&view->heap, TENSORS_OF(opt), &opt->written, changed.slots[i]));
    }
    TRY(reserve_work(opt));
    return view->device->backend->reserve(view, &changed);
}

static optim_status take_changes(optim_optimizer *opt) {
    struct staleness *stale = &opt->stale;
    const bool starts_afresh =
        stale->what & STALE_ALL ||
        stale->changes_since_sort * SLOTS_FOR_EACH_CHANGE > opt->view.tensor_count;
    mark_stale(opt, STALE_ALL); /* in case it fails half way */
    TRY(starts_afresh ? index_all(opt) : index_changed(opt));
    stale->what = (stale->what & STALE_SETTINGS) | STALE_WORK;
    stale->changed_count = 0;
    stale->known_groups = opt->view.config_count;
    stale->known_slots = opt->view.tensor_count;
    return OPTIM_OK;
}

optim_status update_tables(optim_optimizer *opt) {
    if (!(opt->stale.what & (STALE_SETTINGS | STALE_SOME | STALE_ALL)))
        return OPTIM_OK;
    TRY(check_not_capturing(opt, "prepare a changed optimizer (call optim_prepare first)"));
    if (opt->stale.what & (STALE_SOME | STALE_ALL))
        TRY(take_changes(opt));
    return publish_settings(opt, (struct range){0}, (struct range){0});
}
