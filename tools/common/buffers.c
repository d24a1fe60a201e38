#include "buffers.h"

#include <stdlib.h>
#include <string.h>

#include "gpu_memory.h"
#include "program.h"

void *make_buffer(int device, size_t bytes) {
    void *buffer = NULL;
    if (device == OPTIM_HOST)
        return allocate((int64_t)bytes, 1);
    require_gpu(gpu_allocate(device, bytes + 1, &buffer));
    return buffer;
}

void free_buffer(int device, void *buffer) {
    if (device == OPTIM_HOST)
        free(buffer);
    else
        require_gpu(gpu_release(buffer));
}

void copy_buffer(int device, void *to, const void *from, size_t bytes) {
    if (device == OPTIM_HOST)
        memcpy(to, from, bytes);
    else
        require_gpu(gpu_copy(to, from, bytes));
}
