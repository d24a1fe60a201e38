/* What nvcc gives to every .cu file, for a host compiler. */
#ifndef EMULATOR_CUDA_RUNTIME_H
#define EMULATOR_CUDA_RUNTIME_H

#include "cuda_runtime_api.h"

#ifdef __cplusplus

#include <functional>
#include <utility>

#include "emulator_intrinsics.h"

#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline __attribute__((always_inline))

/* One block runs at a time, so blocks can share the storage, and ASan puts redzones round it. */
#define __shared__ static

struct cudaFuncAttributes {
    int maxThreadsPerBlock;
};

namespace emulator {

struct launch {
    void *kernel;
    dim3 grid, block;
    size_t argument_bytes, dynamic_shared_bytes;
    std::function<void()> thread; /* the kernel, bound to a copy of its arguments */
};

cudaError_t queue_launch(const launch &request, cudaStream_t stream);
cudaError_t load_kernel(cudaFuncAttributes *attributes);

template <class... Arguments, size_t... INDEX>
std::function<void()> bind_copies(void (*kernel)(Arguments...), void **arguments,
                                  std::index_sequence<INDEX...> /* indices */) {
    return std::bind(kernel, *static_cast<Arguments *>(arguments[INDEX])...);
}

} // namespace emulator

template <class... Arguments>
cudaError_t cudaLaunchKernel(void (*kernel)(Arguments...), dim3 grid, dim3 block, void **arguments,
                             size_t dynamic_shared_bytes, cudaStream_t stream) {
    return emulator::queue_launch(
        {reinterpret_cast<void *>(kernel), grid, block, (0 + ... + sizeof(Arguments[1])),
         dynamic_shared_bytes,
         emulator::bind_copies(kernel, arguments, std::index_sequence_for<Arguments...>())},
        stream);
}

template <class... Arguments>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes,
                                  void (* /* kernel */)(Arguments...)) {
    return emulator::load_kernel(attributes);
}

#endif
#endif
