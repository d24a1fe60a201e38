#include "dist/view.h"

#include "core/work.h"

void open_view(struct view *view, const struct plan *plan, const int32_t *skip) {
    view->engine = plan->engine;
    view->engine.tensors = view->tensors;
    view->engine.tensor_count = BUCKET_TENSORS;
    view->engine.settings.skip = skip;
    view->engine.settings.zero_grad = false;
    empty_view(view, NULL);
}

void empty_view(struct view *view, struct chunk_sum *chunk_sums) {
    view->engine.chunk_scratch = (struct allocation){.memory = chunk_sums};
    view->work = (struct work_list){
        .items = view->items, .grains_before = view->grains_before, .sparse = &view->sparse};
}

optim_status view_elements(struct view *view, const struct device_tensor *tensor, int64_t first,
                           int64_t count, char *averaged) {
    const int32_t index = view->work.count;
    struct device_tensor *seen = &view->tensors[index];
    *seen = averaged_tensor(*tensor);
    seen->buffers = buffers_from(tensor, NULL, first);
    seen->count = count;
    seen->step = &view->steps[index];
    *seen->step = *tensor->step;
    const optim_status status = append_dense(&view->work, index, averaged, count);
    view->work.measured_chunk_count = view->work.chunk_count;
    return status;
}

optim_status view_rows(struct view *view, struct device_tensor tensor, struct sparse_item *rows) {
    int32_t bad_id = -1;
    view->tensors[0] = tensor;
    view->sparse = *rows;
    view->sparse.id = view->sparse.first_chunk = 0;
    view->work.sparse_count = 1;
    view->work.measured_chunk_count = (int32_t)chunks_in(rows->count * tensor.row_width);
    const optim_status status =
        view->engine.device->backend->begin(&view->engine, &view->work, &bad_id);
    rows->sorted = view->sparse.sorted;
    return status;
}

optim_status measure_view(struct view *view, optim_measurement *sum) {
    return view->engine.device->backend->measure(&view->engine, &view->work, true, sum);
}

optim_status apply_view(struct view *view, const optim_measurement *measurement) {
    return view->engine.device->backend->apply(&view->engine, &view->work, measurement);
}
