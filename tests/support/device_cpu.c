#include "support/device.h"

#include <string.h>

#include "support/aligned.h"

optim_context_options device_options(void) {
    return (optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT};
}

bool tests_a_gpu(void) {
    return false;
}

void *device_allocate(size_t bytes) {
    return allocate_aligned(bytes, 256);
}

void device_release(void *memory) {
    free_aligned(memory);
}

void to_device(void *to, const void *from, size_t bytes) {
    if (bytes)
        memcpy(to, from, bytes);
}

void to_host(void *to, const void *from, size_t bytes) {
    to_device(to, from, bytes);
}

void *pinned_allocate(size_t bytes) {
    return device_allocate(bytes);
}

void pinned_release(void *memory) {
    device_release(memory);
}
