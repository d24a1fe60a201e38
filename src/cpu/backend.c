/* The CPU's entries in the backend table. */
#include "base/backend.h"

#include <string.h>

#include "base/error.h"
#include "cpu/apply.h"
#include "cpu/average.h"
#include "cpu/control.h"
#include "cpu/dispatch.h"
#include "cpu/linear.h"
#include "cpu/measure.h"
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
    device->ordinal = OPTIM_HOST;
    device->alignment = CACHE_LINE_BYTES;
    return choose_isa(options->isa, &device->isa);
}

static optim_status allocate(const struct device *device, size_t bytes, void **memory) {
    (void)device;
    return host_allocate(bytes, memory);
}

static optim_status release(const struct device *device, void *memory, size_t bytes) {
    (void)device;
    host_release(memory, bytes);
    return OPTIM_OK;
}

static optim_status zero(const struct device *device, void *memory, size_t bytes) {
    (void)device;
    memset(memory, 0, bytes);
    return OPTIM_OK;
}

static optim_status copy(const struct device *device, void *to, const void *from, size_t bytes) {
    (void)device;
    memmove(to, from, bytes);
    return OPTIM_OK;
}

static optim_status check_memory(const struct device *device, const char *field,
                                 const void *memory) {
    (void)device;
    if (!is_gpu_memory(memory))
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_INVALID, "%s is %p, in a GPU's memory, but the context is on the CPU",
                field, memory);
}

/* The CPU has no queue and no copy of the tables, so these have nothing to do. */

static optim_status wait_for_nothing(const struct device *device) {
    (void)device;
    return OPTIM_OK;
}

static optim_status never_capturing(const struct device *device, const char *action) {
    (void)device, (void)action;
    return OPTIM_OK;
}

static optim_status already_there(struct engine *engine) {
    (void)engine;
    return OPTIM_OK;
}

static optim_status already_seen(struct engine *engine, struct range configs,
                                 struct range tensors) {
    (void)engine, (void)configs, (void)tensors;
    return OPTIM_OK;
}

static void forget(struct engine *engine) {
    heap_release(&engine->heap, ON_HOST, &engine->backend_state);
}

const struct backend cpu_backend = {
    .count_devices = count_devices,
    .open = open_cpu,
    .thread_limit = thread_limit,
    .allocate = allocate,
    .release = release,
    .zero = zero,
    .copy = copy,
    .wait = wait_for_nothing,
    .check_memory = check_memory,
    .refuse_capture = never_capturing,
    .reserve = already_there,
    .publish = already_seen,
    .forget = forget,
    .chunk_bytes = sizeof(struct chunk_sum),
    .begin = cpu_sort_rows,
    .measure = cpu_measure,
    .apply = cpu_apply,
    .finish = cpu_finish,
    .apply_linear = cpu_apply_linear,
    .average = cpu_average,
};
