/* Checking, counting and queueing the launch of a kernel. */
#include <fenv.h>
#include <map>
#include <sanitizer/common_interface_defs.h>

#include "arena.h"
#include "scheduler.h"
#include "stream.h"

namespace emulator {

constexpr size_t MOST_ARGUMENT_BYTES = 4096;

static std::map<void *, int64_t> launches_by_kernel;
static uint64_t threads_that_waited;

static int ptx_version() {
    return lack == EMULATOR_LACKS_EARLY_START ? 80 : 90;
}

void wait_for_previous_kernel() {
    threads_that_waited += ptx_version() >= 90;
}

static bool fits(uint3 size, uint3 most) {
    return volume(size) > 0 && size.x <= most.x && size.y <= most.y && size.z <= most.z;
}

static cudaError_t check_limits(const launch &request) {
    if (!fits(request.grid, {INT32_MAX, 65535, 65535}) ||
        !fits(request.block, {MOST_THREADS, MOST_THREADS, 64}) ||
        volume(request.block) > MOST_THREADS)
        return cudaErrorInvalidConfiguration;
    if (request.argument_bytes > MOST_ARGUMENT_BYTES)
        return cudaErrorInvalidValue;
    return request.dynamic_shared_bytes == 0 ? cudaSuccess : cudaErrorNotSupported;
}

static cudaError_t check_image() {
    return lack == EMULATOR_LACKS_KERNEL_IMAGE ? cudaErrorNoKernelImageForDevice : cudaSuccess;
}

/* The rounding and flushing modes of the host's thread do not reach a GPU. */
static void run_on_device(const launch &request, int device) {
    const device_access access(device);
    fenv_t hosts;
    fegetenv(&hosts);
    fesetenv(FE_DFL_ENV);
    threads_that_waited = 0;
    run_grid(request);
    if (request.starts_early && threads_that_waited != volume(request.grid) * volume(request.block))
        fault("a kernel started early, but not all of it waited for the one before");
    fesetenv(&hosts);
}

cudaError_t queue_launch(const launch &request, cudaStream_t stream) {
    return runtime_call("cudaLaunchKernelEx", [&] {
        PASS_ON(check_image());
        PASS_ON(check_limits(request));
        PASS_ON(resolve(&stream));
        const int device = current_device;
        if (stream->device != device)
            return cudaErrorInvalidResourceHandle;
        if (request.starts_early && stream->capture != cudaStreamCaptureStatusNone)
            return cudaErrorStreamCaptureUnsupported; /* as before CUDA 12.3 */
        PASS_ON(submit(stream, [request, device] { run_on_device(request, device); }));
        counters.launches++;
        counters.early_launches += request.starts_early;
        counters.blocks += (int64_t)volume(request.grid);
        launches_by_kernel[request.kernel]++;
        return cudaSuccess;
    });
}

cudaError_t load_kernel(cudaFuncAttributes *attributes) {
    return runtime_call("cudaFuncGetAttributes", [&] {
        *attributes = {MOST_THREADS, ptx_version()};
        return check_image();
    });
}

/* Kernels are static, so only the debug information has their names. */
static bool is_named(void *kernel, const char *name) {
    char frames[4096] = {};
    /* It takes a return address, and so looks one byte earlier. */
    __sanitizer_symbolize_pc(static_cast<char *>(kernel) + 1, "%f", frames, sizeof frames - 2);
    for (const char *frame = frames; *frame; frame += strlen(frame) + 1)
        if (strstr(frame, name))
            return true;
    return false;
}

} // namespace emulator

int64_t emulator_launches_of(const char *name) {
    int64_t total = 0;
    for (const auto &[kernel, count] : emulator::launches_by_kernel)
        total += emulator::is_named(kernel, name) ? count : 0;
    return total;
}
