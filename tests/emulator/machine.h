/* What all of the emulator shares, and the way into it. */
#ifndef EMULATOR_MACHINE_H
#define EMULATOR_MACHINE_H

#include <mutex>
#include <string.h>
#include <utility>

#include "cuda_runtime.h"
#include "emulator_controls.h"
#include "emulator_executor.h"

namespace emulator {

constexpr int DEVICES = 2;
constexpr unsigned MOST_THREADS = 1024;
constexpr cudaError_t INJECTED_ERROR = cudaErrorUnknown;

extern std::mutex machine_lock;
extern emulator_lack lack;
extern bool reaches_system_memory;
extern emulator_counters counters;
extern thread_local int current_device;

inline uint64_t volume(uint3 size) {
    return uint64_t{size.x} * size.y * size.z;
}

/* For a mistake that hardware would answer with a crash, a hang or wrong numbers. */
[[noreturn]] void fault(const char *what);

cudaError_t admit_call(const char *name);
cudaError_t remember_error(cudaError_t error);

/* Every runtime call goes through this. */
template <class Body> cudaError_t runtime_call(const char *name, Body body) {
    const std::lock_guard<std::mutex> only_caller(machine_lock);
    const cudaError_t refusal = admit_call(name);
    return remember_error(refusal != cudaSuccess ? refusal : body());
}

#define PASS_ON(call)                                                                              \
    do {                                                                                           \
        if (const cudaError_t error = (call); error != cudaSuccess)                                \
            return error;                                                                          \
    } while (0)

} // namespace emulator

#endif
