/* Checking, counting and queueing the launch of a kernel. */
#include <fenv.h>
#include <map>
#include <stdlib.h>

#include "arena.h"
#include "stream.h"

namespace emulator {

constexpr size_t MOST_ARGUMENT_BYTES = 4096;

static std::map<const void *, int64_t> launches_by_kernel;
static uint64_t threads_that_waited;

/* The high bits of Knuth's MMIX generator. */
unsigned random_below(uint64_t limit) {
    static const char *const seed = getenv("EMULATOR_SEED");
    static uint64_t state = seed ? strtoull(seed, nullptr, 0) : 0;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (unsigned)((state >> 32) * limit >> 32);
}

std::vector<unsigned> random_order(unsigned count) {
    std::vector<unsigned> order(count);
    for (unsigned id = 0; id < count; id++) {
        order[id] = id;
        std::swap(order[id], order[random_below(id + 1)]);
    }
    return order;
}

void wait_for_previous_kernel() {
    threads_that_waited += ptx_version() >= 90;
}

static bool fits(uint3 size, uint3 most) {
    return volume(size) > 0 && size.x <= most.x && size.y <= most.y && size.z <= most.z;
}

static cudaError_t check_limits(const launch &request, size_t argument_bytes,
                                size_t dynamic_shared_bytes) {
    if (!fits(request.grid, {INT32_MAX, 65535, 65535}) ||
        !fits(request.block, {MOST_THREADS, MOST_THREADS, 64}) ||
        volume(request.block) > MOST_THREADS)
        return cudaErrorInvalidConfiguration;
    if (argument_bytes > MOST_ARGUMENT_BYTES)
        return cudaErrorInvalidValue;
    return dynamic_shared_bytes == 0 ? cudaSuccess : cudaErrorNotSupported;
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

bool starts_early(const cudaLaunchConfig_t &config) {
    return config.numAttrs > 0 && config.attrs->val.programmaticStreamSerializationAllowed;
}

cudaError_t queue_launch(const cudaLaunchConfig_t &config, const void *kernel,
                         size_t argument_bytes, std::function<void()> bound) {
    const launch request = {config.gridDim, config.blockDim, starts_early(config),
                            std::move(bound)};
    cudaStream_t stream = config.stream;
    return runtime_call("cudaLaunchKernelEx", [&] {
        PASS_ON(check_image());
        PASS_ON(check_limits(request, argument_bytes, config.dynamicSmemBytes));
        PASS_ON(resolve(&stream));
        const int device = current_device;
        if (stream->device != device)
            return cudaErrorInvalidResourceHandle;
        if (request.starts_early && stream->capture != cudaStreamCaptureStatusNone)
            return cudaErrorStreamCaptureUnsupported; /* as before CUDA 12.3 */
        PASS_ON(submit(stream, [request, device] { run_on_device(request, device); }));
        counters.launches++;
        counters.early_launches += request.starts_early;
        counters.urgent_launches += stream->is_urgent;
        counters.blocks += (int64_t)volume(request.grid);
        launches_by_kernel[kernel]++;
        return cudaSuccess;
    });
}

cudaError_t load_kernel(cudaFuncAttributes *attributes) {
    return runtime_call("cudaFuncGetAttributes", [&] {
        *attributes = {};
        attributes->ptxVersion = ptx_version();
        return check_image();
    });
}

} // namespace emulator

int64_t emulator_launches_of(const char *name) {
    int64_t total = 0;
    for (const auto &[kernel, count] : emulator::launches_by_kernel)
        total += emulator::is_named(kernel, name) ? count : 0;
    return total;
}
