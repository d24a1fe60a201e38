#include "stream.h"

#include "capture.h"

namespace emulator {

static CUstream_st new_stream(int device, bool is_legacy, bool is_blocking) {
    CUstream_st stream = {};
    stream.device = device;
    stream.is_legacy = is_legacy;
    stream.is_blocking = is_blocking;
    return stream;
}

std::list<CUstream_st> &all_streams() {
    static std::list<CUstream_st> streams;
    for (int device = (int)streams.size(); device < DEVICES; device++)
        streams.push_back(new_stream(device, true, false));
    return streams;
}

cudaError_t resolve(cudaStream_t *stream) {
    for (CUstream_st &known : all_streams()) {
        if (*stream ? *stream == &known : known.is_legacy && known.device == current_device) {
            *stream = &known;
            return cudaSuccess;
        }
    }
    return cudaErrorInvalidResourceHandle;
}

void run_next(CUstream_st &stream) {
    const task work = std::move(stream.queued.front());
    stream.queued.pop_front();
    work();
}

static void drain(CUstream_st &stream) {
    while (!stream.queued.empty())
        run_next(stream);
}

/* The legacy stream and blocking streams wait for each other. */
static void drain_implicit_predecessors(const CUstream_st &stream) {
    for (CUstream_st &other : all_streams())
        if (other.device == stream.device &&
            ((stream.is_legacy && other.is_blocking) || (stream.is_blocking && other.is_legacy)))
            drain(other);
}

cudaError_t submit(cudaStream_t stream, task work) {
    PASS_ON(forbid_implicit_capture(*stream));
    if (stream->capture == cudaStreamCaptureStatusInvalidated)
        return cudaErrorStreamCaptureInvalidated;
    if (stream->capture == cudaStreamCaptureStatusActive) {
        stream->latest = {std::make_shared<node>(node{std::move(work), stream->latest, false})};
        stream->captured_by->all.push_back(stream->latest[0]);
    } else {
        drain_implicit_predecessors(*stream);
        stream->queued.push_back(std::move(work));
    }
    return cudaSuccess;
}

cudaError_t wait_for_stream(cudaStream_t stream) {
    PASS_ON(forbid_capture_of(*stream));
    PASS_ON(forbid_implicit_capture(*stream));
    PASS_ON(forbid_unsafe_call());
    counters.waits++;
    if (stream->is_legacy)
        drain_implicit_predecessors(*stream);
    drain(*stream);
    return cudaSuccess;
}

cudaError_t wait_for_device(int device) {
    for (CUstream_st &stream : all_streams())
        if (stream.device == device)
            PASS_ON(forbid_capture_of(stream));
    counters.waits++;
    counters.device_waits++;
    for (CUstream_st &stream : all_streams())
        if (stream.device == device)
            drain(stream);
    return cudaSuccess;
}

} // namespace emulator

using namespace emulator;

constexpr int GREATEST_PRIORITY = -5;

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    return runtime_call(__func__, [&] {
        all_streams().push_back(new_stream(current_device, false, flags != cudaStreamNonBlocking));
        *stream = &all_streams().back();
        (*stream)->is_urgent = priority == GREATEST_PRIORITY;
        return cudaSuccess;
    });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = GREATEST_PRIORITY;
    return cudaSuccess;
}

/* Each call lets the stream get a little further. */
cudaError_t cudaStreamQuery(cudaStream_t stream) {
    return runtime_call(__func__, [&] {
        PASS_ON(resolve(&stream));
        PASS_ON(forbid_capture_of(*stream));
        if (stream->queued.empty())
            return cudaSuccess;
        run_next(*stream);
        return cudaErrorNotReady;
    });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    return runtime_call(__func__, [&] {
        PASS_ON(stream ? resolve(&stream) : cudaErrorInvalidResourceHandle);
        drain(*stream);
        all_streams().remove_if([&](const CUstream_st &known) { return &known == stream; });
        return cudaSuccess;
    });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    const auto wait = [&] {
        PASS_ON(resolve(&stream));
        return wait_for_stream(stream);
    };
    const cudaError_t result = runtime_call(__func__, wait);
    /* On hardware a wait fails because the work has, so none of that work is left to run later. */
    if (result == INJECTED_ERROR) {
        const std::lock_guard<std::mutex> only_caller(machine_lock);
        wait();
    }
    return result;
}

cudaError_t cudaDeviceSynchronize() {
    return runtime_call(__func__, [] { return wait_for_device(current_device); });
}
