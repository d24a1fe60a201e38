#include <cuda_runtime_api.h>
#include <stdio.h>

#include "gpu_memory.h"

static const char *cause(cudaError_t error) {
    return error == cudaSuccess ? NULL : cudaGetErrorString(error);
}

const char *gpu_allocate(int device, size_t bytes, void **memory) {
    cudaError_t error = cudaSetDevice(device);
    if (error == cudaSuccess)
        error = cudaMalloc(memory, bytes);
    if (error != cudaSuccess)
        return cause(error);
    error = cudaMemsetAsync(*memory, 0, bytes, NULL);
    if (error == cudaSuccess)
        error = cudaStreamSynchronize(NULL);
    if (error != cudaSuccess)
        cudaFree(*memory);
    return cause(error);
}

const char *gpu_release(void *memory) {
    return cause(cudaFree(memory));
}

const char *gpu_copy(void *to, const void *from, size_t bytes) {
    return cause(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
}

const char *gpu_bytes_in_use(int device, size_t *bytes) {
    size_t available = 0, total = 0;
    cudaError_t error = cudaSetDevice(device);
    if (error == cudaSuccess)
        error = cudaDeviceSynchronize();
    if (error == cudaSuccess)
        error = cudaMemGetInfo(&available, &total);
    *bytes = total - available;
    return cause(error);
}

const char *gpu_versions(void) {
    static char text[80];
    int driver = 0;
    (void)cudaDriverGetVersion(&driver);
    snprintf(text, sizeof text, "a driver for CUDA %d.%d and a build for %d.%d", driver / 1000,
             driver % 1000 / 10, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
    return text;
}
