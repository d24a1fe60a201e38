/* Running tiny kernels, and expecting the emulator to stop faulty ones. */
#ifndef SELF_TEST_HARNESS_H
#define SELF_TEST_HARNESS_H

#include <cuda_runtime.h>

extern "C" {
#include "support/device_cuda.h"
#include "support/tensors.h"
}

constexpr unsigned THREADS = 64;

/* Zeroed device memory for an int per thread. */
int *make_ints();

int read_int(const int *on_device);

cudaError_t launch(void (*kernel)(int *), int *data, unsigned blocks = 1,
                   unsigned threads = THREADS);

/* Launches, and waits. */
void run(void (*kernel)(int *), int *data, unsigned blocks = 1);

/* Runs `mistake` in a child, which must die with `words` in its report. The test must not have used
 * the runtime before. */
void expect_caught(const char *words, const std::function<void()> &mistake);
void expect_kernel_caught(const char *words, void (*kernel)(int *));

#endif
