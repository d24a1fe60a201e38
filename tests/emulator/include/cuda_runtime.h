/* What nvcc gives to every .cu file, for a host compiler. */
#ifndef EMULATOR_CUDA_RUNTIME_H
#define EMULATOR_CUDA_RUNTIME_H

#include "cuda_runtime_api.h"

#ifdef __cplusplus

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
    int ptxVersion;
};

enum cudaLaunchAttributeID { cudaLaunchAttributeProgrammaticStreamSerialization = 6 };

struct cudaLaunchAttribute {
    cudaLaunchAttributeID id;
    struct {
        int programmaticStreamSerializationAllowed;
    } val;
};

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
    cudaLaunchAttribute *attrs;
    unsigned numAttrs;
};

#include "emulator_executor.h"

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                               const Arguments &...arguments) {
    return emulator::queue_launch(*config, reinterpret_cast<void *>(kernel),
                                  (0 + ... + sizeof(Parameters[1])),
                                  [kernel, arguments...] { kernel(arguments...); });
}

template <class... Arguments>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes,
                                  void (* /* kernel */)(Arguments...)) {
    return emulator::load_kernel(attributes);
}

#endif
#endif
