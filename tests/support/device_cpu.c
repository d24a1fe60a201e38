#include "support/device.h"

#include <stdlib.h>
#include <string.h>

optim_context_options device_options(void) {
    return (optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT};
}

bool tests_a_gpu(void) {
    return false;
}

void *device_allocate(size_t bytes) {
    void *memory = NULL;
    return posix_memalign(&memory, 256, bytes) == 0 ? memory : NULL;
}

void device_release(void *memory) {
    free(memory);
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
