/* The operations on the CPU's memory. */
#include "cpu/entries.h"

#include <string.h>

#include "base/error.h"
#include "base/os/pages.h"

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

static optim_status check_device_pointer(const struct device *device, const char *field,
                                         const void *memory) {
    (void)device;
    if (!is_gpu_memory(memory))
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_INVALID, "%s is %p, in a GPU's memory, but the context is on the CPU",
                field, memory);
}

static optim_status wait_for_nothing(const struct device *device) {
    (void)device;
    return OPTIM_OK;
}

const struct memory_ops cpu_memory = {.allocate = allocate,
                                      .release = release,
                                      .allocate_pinned = allocate,
                                      .release_pinned = release,
                                      .zero = zero,
                                      .copy = copy,
                                      .wait = wait_for_nothing,
                                      .check_pointer = check_device_pointer,
                                      .check_state_pointer = check_device_pointer};
