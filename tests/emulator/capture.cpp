/* Capture, and the graphs that it makes. */
#include "capture.h"

#include <algorithm>

struct CUgraph_st {
    std::vector<emulator::task> nodes;
};

struct CUgraphExec_st {
    std::vector<emulator::task> nodes;
};

namespace emulator {

static thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

cudaError_t forbid_capture_of(CUstream_st &stream) {
    if (stream.capture == cudaStreamCaptureStatusNone)
        return cudaSuccess;
    stream.capture = cudaStreamCaptureStatusInvalidated;
    return cudaErrorStreamCaptureUnsupported;
}

static CUstream_st *capture_joined_by(const CUstream_st &stream) {
    for (CUstream_st &other : all_streams())
        if (stream.is_legacy && other.is_blocking && other.device == stream.device &&
            other.capture != cudaStreamCaptureStatusNone)
            return &other;
    return nullptr;
}

cudaError_t forbid_implicit_capture(const CUstream_st &stream) {
    CUstream_st *joined = capture_joined_by(stream);
    if (!joined)
        return cudaSuccess;
    joined->capture = cudaStreamCaptureStatusInvalidated;
    return cudaErrorStreamCaptureImplicit;
}

static bool restricts_this_thread(const CUstream_st &stream) {
    if (stream.capturer == std::this_thread::get_id())
        return thread_mode != cudaStreamCaptureModeRelaxed &&
               stream.capture_mode != cudaStreamCaptureModeRelaxed;
    return thread_mode == cudaStreamCaptureModeGlobal &&
           stream.capture_mode == cudaStreamCaptureModeGlobal;
}

cudaError_t forbid_unsafe_call() {
    for (CUstream_st &stream : all_streams())
        if (restricts_this_thread(stream))
            PASS_ON(forbid_capture_of(stream));
    return cudaSuccess;
}

void join_capture(CUstream_st &stream, const std::shared_ptr<recording> &capture) {
    stream.capture = cudaStreamCaptureStatusActive;
    stream.capture_mode = capture->origin->capture_mode;
    stream.capturer = capture->origin->capturer;
    stream.captured_by = capture;
}

/* Like queued work, a node runs as late as it may: when one that comes after it needs it. */
static std::vector<task> in_latest_order(const nodes &last) {
    std::vector<task> order;
    nodes wanted(last.rbegin(), last.rend());
    while (!wanted.empty()) {
        const std::shared_ptr<node> next = wanted.back();
        const auto earlier = std::find_if(next->after.begin(), next->after.end(),
                                          [](const auto &each) { return !each->is_placed; });
        if (earlier != next->after.end()) {
            wanted.push_back(*earlier);
            continue;
        }
        if (!std::exchange(next->is_placed, true))
            order.push_back(next->work);
        wanted.pop_back();
    }
    return order;
}

static cudaError_t end_capture(CUstream_st &origin, cudaGraph_t *graph) {
    const std::shared_ptr<recording> capture = origin.captured_by;
    std::vector<task> order = in_latest_order(origin.latest);
    cudaError_t result =
        order.size() == capture->all.size() ? cudaSuccess : cudaErrorStreamCaptureUnjoined;
    for (CUstream_st &stream : all_streams()) {
        if (stream.captured_by != capture)
            continue;
        if (stream.capture != cudaStreamCaptureStatusActive)
            result = cudaErrorStreamCaptureInvalidated;
        stream.capture = cudaStreamCaptureStatusNone;
        stream.captured_by = nullptr;
        stream.latest.clear();
    }
    capture->origin = nullptr;
    for (const auto &each : capture->all)
        each->after.clear(); /* or freeing a long chain would recurse as deep */
    *graph = result == cudaSuccess ? new CUgraph_st{std::move(order)} : nullptr;
    return result;
}

} // namespace emulator

using namespace emulator;

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
    return runtime_call(__func__, [&] {
        PASS_ON(resolve(&stream));
        if (stream->is_legacy)
            return cudaErrorStreamCaptureUnsupported;
        if (stream->capture != cudaStreamCaptureStatusNone)
            return cudaErrorIllegalState;
        stream->capture = cudaStreamCaptureStatusActive;
        stream->capture_mode = mode;
        stream->capturer = std::this_thread::get_id();
        stream->captured_by = std::make_shared<recording>(recording{stream, {}});
        return cudaSuccess;
    });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    return runtime_call(__func__, [&] {
        PASS_ON(resolve(&stream));
        if (stream->capture == cudaStreamCaptureStatusNone)
            return cudaErrorIllegalState;
        if (stream->capture_mode != cudaStreamCaptureModeRelaxed &&
            stream->capturer != std::this_thread::get_id())
            return cudaErrorStreamCaptureWrongThread;
        return stream->captured_by->origin == stream ? end_capture(*stream, graph)
                                                     : cudaErrorStreamCaptureUnmatched;
    });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *status) {
    return runtime_call(__func__, [&] {
        PASS_ON(resolve(&stream));
        /* The one use of the legacy stream that leaves the capture valid. */
        if (capture_joined_by(*stream))
            return cudaErrorStreamCaptureImplicit;
        *status = stream->capture;
        return cudaSuccess;
    });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
    return runtime_call(__func__, [&] {
        std::swap(*mode, thread_mode);
        return cudaSuccess;
    });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph,
                                          unsigned long long flags) {
    return runtime_call(__func__, [&] {
        if (!graph || flags != 0)
            return cudaErrorInvalidValue;
        *executable = new CUgraphExec_st{graph->nodes};
        return cudaSuccess;
    });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    return runtime_call(__func__, [&] {
        PASS_ON(resolve(&stream));
        PASS_ON(forbid_capture_of(*stream));
        for (const task &node : executable->nodes)
            PASS_ON(submit(stream, node));
        counters.replayed += (int64_t)executable->nodes.size();
        return cudaSuccess;
    });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    return runtime_call(__func__, [&] {
        delete graph;
        return cudaSuccess;
    });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    return runtime_call(__func__, [&] {
        delete executable;
        return cudaSuccess;
    });
}
