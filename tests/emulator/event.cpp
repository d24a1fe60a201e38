/* Events. A stream that waits for one runs the recording stream just that far, and no further. */
#include <memory>

#include "stream.h"

using namespace emulator;

/* A wait takes a copy, since a later recording must not change what it waits for. */
struct CUevent_st {
    cudaStream_t stream;
    std::shared_ptr<bool> has_happened;
};

static cudaError_t resolve_outside_capture(cudaStream_t *stream) {
    PASS_ON(resolve(stream));
    return (*stream)->capture == cudaStreamCaptureStatusNone ? cudaSuccess : cudaErrorNotSupported;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    return runtime_call(__func__, [&] {
        if (flags != cudaEventDisableTiming)
            return cudaErrorNotSupported;
        *event = new CUevent_st{nullptr, std::make_shared<bool>(true)};
        return cudaSuccess;
    });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return runtime_call(__func__, [&] {
        delete event;
        return event ? cudaSuccess : cudaErrorInvalidResourceHandle;
    });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return runtime_call(__func__, [&] {
        PASS_ON(resolve_outside_capture(&stream));
        *event = {stream, std::make_shared<bool>(false)};
        return submit(stream, [flag = event->has_happened] { *flag = true; });
    });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    return runtime_call(__func__, [&] {
        PASS_ON(flags == 0 ? resolve_outside_capture(&stream) : cudaErrorInvalidValue);
        return submit(stream, [recorded = *event] {
            while (!*recorded.has_happened)
                run_next(*recorded.stream);
        });
    });
}
