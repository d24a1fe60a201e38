/* When work runs, and which calls are refused. */
#include "harness.h"

static __global__ void increment(int *data) {
    data[threadIdx.x]++;
}

Test(emulator_streams, work_runs_only_when_its_own_stream_is_waited_for) {
    int *data = make_ints();
    int early = -1;
    CUDA_OK(launch(increment, data));
    CUDA_OK(cudaMemcpy(&early, data, sizeof early, cudaMemcpyDeviceToHost));
    EXPECT(early == 0 && read_int(data) == 1);
}

Test(emulator_streams, a_launch_is_checked_against_limits_and_the_current_device) {
    int *data = make_ints();
    EXPECT(launch(increment, data, 0) == cudaErrorInvalidConfiguration);
    EXPECT(launch(increment, data, 1U << 31) == cudaErrorInvalidConfiguration);
    EXPECT(launch(increment, data, 1, 1025) == cudaErrorInvalidConfiguration);
    CUDA_OK(cudaSetDevice(1));
    EXPECT(launch(increment, data) == cudaErrorInvalidResourceHandle);
    EXPECT(read_int(data) == 0);
}

static void expect_invalidates(int *data, const std::function<cudaError_t()> &call) {
    cudaGraph_t graph = nullptr;
    CUDA_OK(cudaStreamBeginCapture(test_stream(), cudaStreamCaptureModeGlobal));
    EXPECT(call() == cudaErrorStreamCaptureUnsupported);
    EXPECT(launch(increment, data) == cudaErrorStreamCaptureInvalidated);
    EXPECT(cudaStreamEndCapture(test_stream(), &graph) == cudaErrorStreamCaptureInvalidated);
    EXPECT(!graph);
}

Test(emulator_streams, waiting_or_allocating_invalidates_a_capture) {
    int *data = make_ints();
    void *memory = nullptr;
    expect_invalidates(data, [] { return cudaStreamSynchronize(test_stream()); });
    expect_invalidates(data, [] { return cudaStreamSynchronize(nullptr); });
    expect_invalidates(data, cudaDeviceSynchronize);
    expect_invalidates(data, [&] { return cudaMalloc(&memory, 1); });
    expect_invalidates(data, [&] { return cudaMallocAsync(&memory, 1, test_stream()); });
    expect_invalidates(data, [&] { return cudaFree(data); });
}

Test(emulator_streams, the_default_stream_is_unusable_while_a_blocking_one_is_captured) {
    int *data = make_ints();
    cudaStream_t blocking = nullptr;
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    CUDA_OK(cudaStreamCreate(&blocking));
    CUDA_OK(cudaStreamBeginCapture(blocking, cudaStreamCaptureModeRelaxed));
    EXPECT(cudaStreamIsCapturing(nullptr, &status) == cudaErrorStreamCaptureImplicit);
    CUDA_OK(cudaStreamIsCapturing(blocking, &status));
    EXPECT(status == cudaStreamCaptureStatusActive);
    EXPECT(cudaMemset(data, 0, 1) == cudaErrorStreamCaptureImplicit);
    CUDA_OK(cudaStreamIsCapturing(blocking, &status));
    EXPECT(status == cudaStreamCaptureStatusInvalidated);
}

static __global__ void twice(int *data) {
    data[threadIdx.x] *= 2;
}

/* Captures the store of a 1 on a second stream, and then a doubling on the first. */
static cudaError_t capture_fork(int *data, bool waits_early, bool waits_late, cudaGraph_t *graph) {
    cudaStream_t side = nullptr;
    cudaEvent_t event = nullptr;
    CUDA_OK(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking));
    CUDA_OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    CUDA_OK(cudaStreamBeginCapture(test_stream(), cudaStreamCaptureModeGlobal));
    CUDA_OK(cudaEventRecord(event, test_stream()));
    CUDA_OK(cudaStreamWaitEvent(side, event, 0));
    CUDA_OK(cudaMemsetAsync(data, 1, 1, side));
    CUDA_OK(cudaEventRecord(event, side));
    CUDA_OK(waits_early ? cudaStreamWaitEvent(test_stream(), event, 0) : cudaSuccess);
    CUDA_OK(launch(twice, data));
    CUDA_OK(waits_late ? cudaStreamWaitEvent(test_stream(), event, 0) : cudaSuccess);
    CUDA_OK(cudaEventDestroy(event));
    return cudaStreamEndCapture(test_stream(), graph);
}

Test(emulator_streams, a_captured_side_stream_runs_as_late_as_it_may_and_must_be_joined) {
    cudaGraph_t graph = nullptr;
    for (const bool waits_early : {true, false}) {
        int *data = make_ints();
        cudaGraphExec_t executable = nullptr;
        CUDA_OK(capture_fork(data, waits_early, true, &graph));
        CUDA_OK(cudaGraphInstantiate(&executable, graph, 0));
        CUDA_OK(cudaGraphLaunch(executable, test_stream()));
        EXPECT(read_int(data) == (waits_early ? 2 : 1));
        CUDA_OK(cudaGraphExecDestroy(executable));
        CUDA_OK(cudaGraphDestroy(graph));
    }
    EXPECT(capture_fork(make_ints(), false, false, &graph) == cudaErrorStreamCaptureUnjoined);
}
