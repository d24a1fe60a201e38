#include "support/device_cuda.h"

#include <pthread.h>

#include "support/expect.h"

void expect_cuda_success_at(const char *file, int line, const char *call, cudaError_t error) {
    if (error != cudaSuccess)
        fail_at(file, line, "%s failed: %s", call, cudaGetErrorString(error));
}

int test_gpu;
static cudaStream_t stream;

static void create_stream(void) {
    int callers = 0;
    CUDA_OK(cudaGetDevice(&callers));
    CUDA_OK(cudaSetDevice(test_gpu));
    CUDA_OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CUDA_OK(cudaSetDevice(callers));
}

/* On first use, since CUDA does not survive the runner's fork. */
cudaStream_t test_stream(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_stream);
    return stream;
}

optim_context_options device_options(void) {
    return (optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT, .backend = OPTIM_BACKEND_CUDA,
                                   .device = test_gpu, .stream = test_stream()};
}

bool tests_a_gpu(void) {
    return true;
}

void *device_allocate(size_t bytes) {
    void *memory = NULL;
    return cudaMalloc(&memory, bytes) == cudaSuccess ? memory : NULL;
}

void device_release(void *memory) {
    CUDA_OK(cudaFree(memory));
}

void *pinned_allocate(size_t bytes) {
    void *memory = NULL;
    return cudaMallocHost(&memory, bytes) == cudaSuccess ? memory : NULL;
}

void pinned_release(void *memory) {
    CUDA_OK(cudaFreeHost(memory));
}

/* The first wait is for a copy within host memory, which the stream need not order. */
void to_device(void *to, const void *from, size_t bytes) {
    CUDA_OK(cudaStreamSynchronize(test_stream()));
    if (bytes)
        CUDA_OK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, test_stream()));
    CUDA_OK(cudaStreamSynchronize(test_stream()));
}

void to_host(void *to, const void *from, size_t bytes) {
    to_device(to, from, bytes);
}
