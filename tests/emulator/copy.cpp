/* Copies and memsets. Host memory is read and written only when the stream gets there, as it is for
 * pinned memory on hardware, so a buffer that does not last until then is caught. */
#include "arena.h"
#include "stream.h"

using namespace emulator;

static bool is_direction(cudaMemcpyKind kind, const void *to, const void *from) {
    const bool to_device = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
    const bool from_device = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
    return kind == cudaMemcpyDefault ||
           (to_device == is_device_address(to) && from_device == is_device_address(from));
}

static cudaError_t queue_copy(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                              cudaStream_t *stream) {
    PASS_ON(resolve(stream));
    if (bytes == 0)
        return cudaSuccess;
    if (!to || !from || !is_direction(kind, to, from))
        return cudaErrorInvalidValue;
    counters.copies++;
    const int direction = (int)is_device_address(to) - (int)is_device_address(from);
    const auto copy = [=] {
        memcpy(copy_view(to, bytes), copy_view(from, bytes), bytes);
        counters.bytes_in += direction > 0 ? (int64_t)bytes : 0;
        counters.bytes_out += direction < 0 ? (int64_t)bytes : 0;
    };
    if (is_device_address(to) || is_device_address(from))
        return submit(*stream, copy);
    copy(); /* CUDA promises only that it has been done on return */
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return runtime_call(__func__, [&] { return queue_copy(to, from, bytes, kind, &stream); });
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind kind) {
    return runtime_call(__func__, [&] {
        cudaStream_t legacy = nullptr;
        PASS_ON(queue_copy(to, from, bytes, kind, &legacy));
        return wait_for_stream(legacy);
    });
}

cudaError_t cudaMemsetAsync(void *memory, int value, size_t bytes, cudaStream_t stream) {
    return runtime_call(__func__, [&] {
        PASS_ON(resolve(&stream));
        if (bytes == 0)
            return cudaSuccess;
        if (!is_device_address(memory))
            return cudaErrorInvalidValue;
        counters.copies++;
        return submit(stream, [=] { memset(copy_view(memory, bytes), value, bytes); });
    });
}
