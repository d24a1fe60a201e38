/* Where the runtime meets what executes its kernels. That is scheduler.cpp for their source, or
 * ptx/ for nvcc's output. It comes after CUDA's types, which are NVIDIA's own for the latter. */
#ifndef EMULATOR_EXECUTOR_H
#define EMULATOR_EXECUTOR_H

#include <functional>
#include <vector>

#include "emulator_instructions.h"

namespace emulator {

struct launch {
    dim3 grid, block;
    bool starts_early;
    std::function<void()> kernel; /* bound to a copy of its arguments */
};

/* -- The runtime has these. */

bool starts_early(const cudaLaunchConfig_t &config);
cudaError_t queue_launch(const cudaLaunchConfig_t &config, const void *kernel,
                         size_t argument_bytes, std::function<void()> bound);
cudaError_t load_kernel(cudaFuncAttributes *attributes);

unsigned random_below(uint64_t limit);
std::vector<unsigned> random_order(unsigned count);

/* -- And the executor these. */

int ptx_version();
void run_grid(const launch &request);
bool is_named(const void *kernel, const char *name);

} // namespace emulator

#endif
