/* The CPU's entries in the backend table. */
#include "backend.h"

#include <string.h>

#include "base/error.h"
#include "cpu/control.h"
#include "cpu/dispatch.h"
#include "cpu/ema.h"
#include "cpu/entries.h"
#include "cpu/sort_rows.h"
#include "cpu/threads.h"

static optim_status count_devices(int32_t *count) {
    *count = 1;
    return OPTIM_OK;
}

static optim_status open_cpu(struct device *device, const optim_context_options *options) {
    if (options->device != 0 && options->device != OPTIM_HOST)
        return FAIL(OPTIM_ERROR_INVALID, "device is %d, but backend is the CPU", options->device);
    memcpy(device->name, "CPU", sizeof "CPU");
    device->memory = &cpu_memory;
    device->ordinal = OPTIM_HOST;
    device->alignment = CACHE_LINE_BYTES;
    return choose_isa(options->isa, &device->isa);
}

/* The CPU has no queue and no copy of the tables, so these have nothing to do. */

static optim_status never_capturing(const struct device *device, const char *action) {
    (void)device, (void)action;
    return OPTIM_OK;
}

static optim_status already_there(struct backend_view *view,
                                  const struct changed_tensors *changed) {
    (void)view, (void)changed;
    return OPTIM_OK;
}

static optim_status already_seen(struct backend_view *view, struct range configs,
                                 struct range tensors) {
    (void)view, (void)configs, (void)tensors;
    return OPTIM_OK;
}

static optim_status store_value(const struct device *device, double *to, double value) {
    (void)device;
    *to = value;
    return OPTIM_OK;
}

static optim_status already_added(const struct backend_view *view) {
    (void)view;
    return OPTIM_OK;
}

static void forget(struct backend_view *view) {
    heap_release(&view->heap, ON_HOST, &view->backend_state);
}

const struct backend cpu_backend = {
    .count_devices = count_devices,
    .open = open_cpu,
    .thread_limit = thread_limit,
    .refuse_capture = never_capturing,
    .reserve = already_there,
    .publish = already_seen,
    .publish_value = store_value,
    .forget = forget,
    .chunk_bytes = sizeof(struct chunk_sum),
    .begin = cpu_sort_rows,
    .measure = cpu_measure,
    .apply = cpu_apply,
    .move_emas = cpu_move_averages,
    .finish = cpu_finish,
    .accumulate = cpu_accumulate,
    .join_additions = already_added,
    .gather = cpu_gather,
    .apply_linear = cpu_apply_linear,
    .average = cpu_average,
    .fingerprint = cpu_fingerprint,
};
