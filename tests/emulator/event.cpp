/* Events. A stream that waits for one runs the recording stream just that far, and no further. */
#include <memory>

#include "capture.h"

using namespace emulator;

/* A wait takes a copy, since a later recording must not change what it waits for. */
struct CUevent_st {
    cudaStream_t stream;
    std::shared_ptr<bool> has_happened;
    std::shared_ptr<recording> capture; /* that it was recorded in, if any */
    nodes latest;
};

static std::list<CUevent_st> events;

/* An event orders work within one capture or outside all, and never across. */
static cudaError_t wait_in_capture(CUstream_st &stream, const CUevent_st &event) {
    if (!event.capture || !event.capture->origin ||
        (stream.captured_by && stream.captured_by != event.capture)) {
        (void)forbid_capture_of(stream);
        return cudaErrorStreamCaptureIsolation;
    }
    if (!stream.captured_by)
        join_capture(stream, event.capture);
    stream.latest.insert(stream.latest.end(), event.latest.begin(), event.latest.end());
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    return runtime_call(__func__, [&] {
        if (flags != cudaEventDisableTiming)
            return cudaErrorNotSupported;
        events.push_back({nullptr, std::make_shared<bool>(true), nullptr, {}});
        *event = &events.back();
        counters.events++;
        return cudaSuccess;
    });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return runtime_call(__func__, [&] {
        events.remove_if([&](const CUevent_st &known) { return &known == event; });
        const bool was_known =
            std::exchange(counters.events, events.size()) > (int64_t)events.size();
        return was_known ? cudaSuccess : cudaErrorInvalidResourceHandle;
    });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return runtime_call(__func__, [&] {
        PASS_ON(resolve(&stream));
        *event = {stream, std::make_shared<bool>(false), stream->captured_by, stream->latest};
        if (event->capture)
            return cudaSuccess;
        return submit(stream, [flag = event->has_happened] { *flag = true; });
    });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    return runtime_call(__func__, [&] {
        PASS_ON(flags == 0 ? resolve(&stream) : cudaErrorInvalidValue);
        if (stream->captured_by || event->capture)
            return wait_in_capture(*stream, *event);
        return submit(stream, [recorded = *event] {
            while (!*recorded.has_happened)
                run_next(*recorded.stream);
        });
    });
}
