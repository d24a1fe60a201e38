/* The CPU's entries in the backend table. */
#include "base/backend.h"

#include <string.h>

#include "cpu/apply.h"
#include "cpu/dispatch.h"
#include "cpu/threads.h"

static optim_status open_cpu(struct device *device, const optim_context_options *options) {
    device->ordinal = OPTIM_HOST;
    device->alignment = CACHE_LINE_BYTES;
    return choose_isa(options->isa, &device->isa);
}

static optim_status allocate(const struct device *device, size_t bytes, void **memory) {
    (void)device;
    return host_allocate(bytes, memory);
}

static void release(const struct device *device, void *memory, size_t bytes) {
    (void)device;
    host_release(memory, bytes);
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

const struct backend cpu_backend = {
    .open = open_cpu,
    .thread_limit = thread_limit,
    .allocate = allocate,
    .release = release,
    .zero = zero,
    .copy = copy,
    .apply = cpu_apply,
};
