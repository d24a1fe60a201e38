#include "dist/view.h"

#include "core/work.h"

void open_view(struct view *view, const struct plan *plan, const int32_t *skip) {
    view->engine = plan->engine;
    view->engine.slots = view->slots;
    view->engine.slot_count = BUCKET_TENSORS;
    view->engine.settings.skip = skip;
    view->engine.settings.zero_grad = false;
    empty_view(view, NULL);
}

void empty_view(struct view *view, struct chunk_sum *chunk_sums) {
    view->engine.chunk_scratch = (struct block){.memory = chunk_sums};
    view->work = (struct work_list){
        .items = view->items, .grains_before = view->grains_before, .sparse = &view->sparse};
}

optim_status view_elements(struct view *view, const struct slot *slot, int64_t first, int64_t count,
                           char *averaged) {
    const int32_t index = view->work.count;
    struct slot *seen = &view->slots[index];
    *seen = averaged_slot(*slot);
    seen->buffers = buffers_from(slot, NULL, first);
    seen->count = count;
    seen->step = &view->steps[index];
    *seen->step = *slot->step;
    const optim_status status = append_dense(&view->work, index, averaged, count);
    view->work.measured_chunk_count = view->work.chunk_count;
    return status;
}

optim_status view_rows(struct view *view, struct slot slot, struct sparse_item *rows) {
    int32_t bad_slot = -1;
    view->slots[0] = slot;
    view->sparse = *rows;
    view->sparse.slot = view->sparse.first_chunk = 0;
    view->work.sparse_count = 1;
    view->work.measured_chunk_count = (int32_t)chunks_in(rows->count * slot.row_width);
    const optim_status status =
        view->engine.device->backend->begin(&view->engine, &view->work, &bad_slot);
    rows->sorted = view->sparse.sorted;
    return status;
}

optim_status measure_view(struct view *view, optim_measurement *sum) {
    return view->engine.device->backend->measure(&view->engine, &view->work, true, sum);
}

optim_status apply_view(struct view *view, const optim_measurement *measurement) {
    return view->engine.device->backend->apply(&view->engine, &view->work, measurement);
}
