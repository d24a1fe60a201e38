#include "core/optimizer.h"

#include <inttypes.h>

#include "base/check.h"
#include "core/optimizer_private.h"

void optimizer_init(optim_optimizer *opt, const struct device *device) {
    *opt = (optim_optimizer){.view = {.device = device, .heap = {.device = device}},
                             .ranks = {.size = 1},
                             .measurings = 1,
                             .ema_step = {.number = 1},
                             .lr_multiplier = 1,
                             .stale = {.what = STALE_ALL}};
}

void optimizer_release(optim_optimizer *opt) {
    struct backend_view *view = &opt->view;
    struct allocation *on_host[] = {
        &opt->config_storage,         &opt->tensor_storage, &opt->host_tensor_storage,
        &opt->written.storage,        &opt->zeroed.storage, &opt->slice_storage,
        &opt->grain_storage,          &opt->sparse_storage, &opt->names.storage,
        &opt->written.recent.storage, &opt->stale.changed,  &opt->group_members};
    view->device->backend->forget(view);
    for (size_t i = 0; i < sizeof on_host / sizeof(struct allocation *); i++)
        heap_release(&view->heap, ON_HOST, on_host[i]);
    heap_release(&view->heap, ON_DEVICE, &view->control);
    heap_release(&view->heap, ON_DEVICE, &view->chunk_scratch);
    heap_release(&view->heap, ON_DEVICE, &view->tensor_scratch);
    heap_release(&view->heap, ON_DEVICE, &view->staging);
    heap_release(&view->heap, ON_DEVICE, &opt->row_scratch);
    heap_release(&view->heap, opt->averaged.place, &opt->averaged.trained_weights);
    heap_close(&view->heap);
}

optim_status reserve_configs(optim_optimizer *opt, int64_t count) {
    TRY(check_count("the number of groups", count, INT32_MAX));
    TRY(heap_grow(&opt->view.heap, (size_t)count * sizeof(optim_config), &opt->config_storage));
    opt->view.configs = opt->config_storage.memory;
    return OPTIM_OK;
}

optim_status reserve_tensors(optim_optimizer *opt, int64_t count) {
    struct heap *heap = &opt->view.heap;
    TRY(check_count("the number of tensors", count, INT32_MAX - 1));
    TRY(heap_grow(heap, (size_t)count * sizeof(int32_t), &opt->stale.changed));
    TRY(heap_grow(heap, (size_t)count * sizeof(struct device_tensor), &opt->tensor_storage));
    opt->view.tensors = opt->tensor_storage.memory;
    TRY(heap_grow(heap, (size_t)count * sizeof(struct host_tensor), &opt->host_tensor_storage));
    opt->host_tensors = opt->host_tensor_storage.memory;
    return OPTIM_OK;
}

optim_status reserve_device_scratch(optim_optimizer *opt, struct allocation *scratch,
                                    size_t bytes) {
    if (bytes <= scratch->bytes)
        return OPTIM_OK;
    TRY(check_can_reallocate(opt, "enlarge the scratch for these gradients"));
    return heap_reserve_on_device(&opt->view.heap, bytes, scratch);
}

optim_status reserve_chunks(optim_optimizer *opt, int64_t count) {
    return reserve_device_scratch(opt, &opt->view.chunk_scratch,
                                  (size_t)count * opt->view.device->backend->chunk_bytes);
}

optim_status check_not_capturing(const optim_optimizer *opt, const char *action) {
    return opt->view.device->backend->refuse_capture(opt->view.device, action);
}

optim_status check_no_graph(const optim_optimizer *opt, const char *action) {
    if (opt->view.in_graph)
        return FAIL(
            OPTIM_ERROR_IN_GRAPH,
            "cannot %s while a captured graph holds a step: call optim_release_graphs first",
            action);
    TRY(check_not_capturing(opt, action));
    return join_additions(opt);
}

optim_status join_additions(const optim_optimizer *opt) {
    if (!opt->has_had_pass)
        return OPTIM_OK;
    TRY(check_not_capturing(opt, "use held gradients"));
    return opt->view.device->backend->join_additions(&opt->view);
}

optim_status check_can_reallocate(const optim_optimizer *opt, const char *action) {
    TRY(check_not_averaged(opt));
    return check_no_graph(opt, action);
}

optim_status check_not_averaged(const optim_optimizer *opt) {
    if (!opt->averaged.is_on)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_INVALID,
                "the weights are their averages: call optim_use_ema with false first");
}

void set_broken_load(optim_optimizer *opt, uint64_t reach) {
    opt->broken_load = reach;
}

uint64_t broken_load_of(const optim_optimizer *opt) {
    return opt->broken_load;
}

optim_status check_intact(const optim_optimizer *opt) {
    if (!opt->broken_load)
        return check_not_averaged(opt);
    return FAIL(OPTIM_ERROR_PARTLY_LOADED,
                "the state is a mix, since optim_load broke off: load a checkpoint again");
}

optim_status check_group(const optim_optimizer *opt, int32_t group) {
    if (group >= 0 && group < opt->view.config_count)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_NOT_FOUND, "group is %" PRId32 ", but there are %" PRId32 " groups",
                group, opt->view.config_count);
}

int32_t group_count_of(const optim_optimizer *opt) {
    return opt->view.config_count;
}

const struct device_tensor *tensor_at(const optim_optimizer *opt, int32_t slot) {
    return &opt->view.tensors[slot];
}

const struct host_tensor *host_tensor_at(const optim_optimizer *opt, int32_t slot) {
    return &opt->host_tensors[slot];
}

const optim_config *config_of_group(const optim_optimizer *opt, int32_t group) {
    return &opt->view.configs[group];
}

const struct backend_view *view_of(const optim_optimizer *opt) {
    return &opt->view;
}

const struct device *device_of(const optim_optimizer *opt) {
    return opt->view.device;
}

const struct process_group *ranks_of(const optim_optimizer *opt) {
    return &opt->ranks;
}

const struct work_list *work_of(const optim_optimizer *opt) {
    return &opt->work;
}

struct heap *heap_of(optim_optimizer *opt) {
    return &opt->view.heap;
}
