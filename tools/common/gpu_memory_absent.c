#include "gpu_memory.h"

static const char absent[] = "this program was built without CUDA";

const char *gpu_allocate(int device, size_t bytes, void **memory) {
    (void)device, (void)bytes, (void)memory;
    return absent;
}

const char *gpu_release(void *memory) {
    (void)memory;
    return absent;
}

const char *gpu_copy(void *to, const void *from, size_t bytes) {
    (void)to, (void)from, (void)bytes;
    return absent;
}

const char *gpu_bytes_in_use(int device, size_t *bytes) {
    (void)device, (void)bytes;
    return absent;
}

const char *gpu_versions(void) {
    return absent;
}
