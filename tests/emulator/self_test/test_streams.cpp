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
