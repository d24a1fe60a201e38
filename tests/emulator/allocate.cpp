/* The calls that allocate, free and describe memory. */
#include "arena.h"
#include "capture.h"
#include "cuda.h"

using namespace emulator;

static cudaError_t allocate_now(cudaMemoryType type, size_t bytes, void **memory) {
    PASS_ON(forbid_unsafe_call());
    *memory = nullptr;
    if (bytes == 0)
        return cudaSuccess;
    allocation *fresh = reserve(type, current_device, bytes);
    if (!fresh)
        return cudaErrorMemoryAllocation;
    make_usable(fresh);
    *memory = fresh->start;
    return cudaSuccess;
}

static cudaError_t free_now(void *memory) {
    PASS_ON(forbid_unsafe_call());
    if (!memory)
        return cudaSuccess;
    const allocation *old = allocation_at(memory);
    if (!old)
        return cudaErrorInvalidValue;
    PASS_ON(wait_for_device(old->device));
    release(memory);
    return cudaSuccess;
}

/* CUDA would capture these as nodes of the graph. That is never what the library wants. */
static cudaError_t allow_stream_ordered(cudaStream_t *stream) {
    if (lack == EMULATOR_LACKS_MEMORY_POOLS)
        return cudaErrorNotSupported;
    PASS_ON(resolve(stream));
    PASS_ON(forbid_capture_of(**stream));
    PASS_ON(forbid_implicit_capture(**stream));
    return forbid_unsafe_call();
}

cudaError_t cudaMalloc(void **memory, size_t bytes) {
    return runtime_call(__func__,
                        [&] { return allocate_now(cudaMemoryTypeDevice, bytes, memory); });
}

cudaError_t cudaMallocManaged(void **memory, size_t bytes, unsigned /* flags */) {
    return runtime_call(__func__,
                        [&] { return allocate_now(cudaMemoryTypeManaged, bytes, memory); });
}

cudaError_t cudaMallocHost(void **memory, size_t bytes) {
    return runtime_call(__func__, [&] { return allocate_now(cudaMemoryTypeHost, bytes, memory); });
}

cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned /* flags */) {
    return runtime_call(__func__, [&] { return allocate_now(cudaMemoryTypeHost, bytes, memory); });
}

cudaError_t cudaMallocAsync(void **memory, size_t bytes, cudaStream_t stream) {
    return runtime_call(__func__, [&] {
        PASS_ON(allow_stream_ordered(&stream));
        allocation *fresh = reserve(cudaMemoryTypeDevice, stream->device, bytes);
        if (!fresh)
            return cudaErrorMemoryAllocation;
        *memory = fresh->start;
        return submit(stream, [fresh] { make_usable(fresh); });
    });
}

cudaError_t cudaFree(void *memory) {
    return runtime_call(__func__, [&] { return free_now(memory); });
}

cudaError_t cudaFreeHost(void *memory) {
    return runtime_call(__func__, [&] { return free_now(memory); });
}

cudaError_t cudaFreeAsync(void *memory, cudaStream_t stream) {
    return runtime_call(__func__, [&] {
        PASS_ON(allow_stream_ordered(&stream));
        if (!allocation_at(memory))
            return cudaErrorInvalidValue;
        return submit(stream, [memory] { release(memory); });
    });
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    return runtime_call(__func__, [&] {
        *free_bytes = free_device_bytes();
        *total_bytes = DEVICE_BYTES;
        return cudaSuccess;
    });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *address) {
    return runtime_call(__func__, [&] {
        const allocation *memory = allocation_at(address);
        void *same = const_cast<void *>(address);
        *attributes = {};
        attributes->type = memory ? memory->type : cudaMemoryTypeUnregistered;
        attributes->device = memory ? memory->device : -2;
        attributes->devicePointer = memory ? same : nullptr;
        attributes->hostPointer = attributes->type == cudaMemoryTypeDevice ? nullptr : same;
        return cudaSuccess;
    });
}

/* The driver's call, which does not start CUDA as the runtime's do. */
CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr pointer) {
    const std::lock_guard<std::mutex> only_caller(machine_lock);
    if (!counters.started)
        return CUDA_ERROR_NOT_INITIALIZED;
    const allocation *memory = allocation_at(reinterpret_cast<void *>(pointer));
    if (!memory)
        return CUDA_ERROR_INVALID_VALUE;
    unsigned &answer = *static_cast<unsigned *>(data);
    if (attribute == CU_POINTER_ATTRIBUTE_IS_MANAGED)
        answer = memory->type == cudaMemoryTypeManaged;
    else
        answer = memory->type == cudaMemoryTypeHost ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    return CUDA_SUCCESS;
}
