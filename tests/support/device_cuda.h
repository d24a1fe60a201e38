/* What tests that know the device to be a GPU may use besides support/device.h. */
#ifndef SUPPORT_DEVICE_CUDA_H
#define SUPPORT_DEVICE_CUDA_H

#include <cuda_runtime_api.h>

#include "support/device.h"

/* The device of device_options(). It is 0, unless it is set before the first use. */
extern int test_gpu;

/* The stream of device_options(). It is non-blocking, so work that strays to the
 * default stream is not ordered with it. */
cudaStream_t test_stream(void);

#define CUDA_OK(call) expect_cuda_success_at(__FILE__, __LINE__, #call, (call))
void expect_cuda_success_at(const char *file, int line, const char *call, cudaError_t error);

#endif
