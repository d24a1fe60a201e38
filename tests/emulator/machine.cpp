/* Devices, errors, and the failures that a test asks for. */
#include "machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <vector>

#include "arena.h"

namespace emulator {

std::mutex machine_lock;
emulator_lack lack;
bool reaches_system_memory;
emulator_counters counters;
thread_local int current_device;

static thread_local cudaError_t last_error;
static cudaError_t driver_error = cudaErrorInsufficientDriver;
static bool numbering_calls;
static int64_t failing_call;
static std::vector<const char *> call_names;

void fault(const char *what) {
    fprintf(stderr, "emulator: %s\n", what);
    abort();
}

cudaError_t admit_call(const char *name) {
    if (lack == EMULATOR_LACKS_DRIVER)
        return driver_error;
    if (lack == EMULATOR_LACKS_DEVICES)
        return cudaErrorNoDevice;
    counters.started = true;
    if (!numbering_calls)
        return cudaSuccess;
    call_names.push_back(name);
    return (int64_t)call_names.size() == failing_call ? INJECTED_ERROR : cudaSuccess;
}

cudaError_t remember_error(cudaError_t error) {
    if (error != cudaSuccess)
        last_error = error;
    return error;
}

static cudaError_t check_ordinal(int device) {
    return device >= 0 && device < DEVICES ? cudaSuccess : cudaErrorInvalidDevice;
}

} // namespace emulator

using namespace emulator;

void emulator_set_lack(emulator_lack new_lack) {
    lack = new_lack;
}

void emulator_reach_system_memory(bool reaches) {
    reaches_system_memory = reaches;
}

void emulator_set_driver_error(int error) {
    driver_error = (cudaError_t)error;
}

void emulator_fail_call(int64_t failing) {
    numbering_calls = true;
    failing_call = failing;
    call_names.clear();
}

const char *emulator_call_name(int64_t number) {
    return number >= 1 && number <= (int64_t)call_names.size() ? call_names[(size_t)number - 1]
                                                               : nullptr;
}

emulator_counters emulator_counts() {
    return counters;
}

cudaError_t cudaGetLastError() {
    return std::exchange(last_error, cudaSuccess);
}

const char *cudaGetErrorString(cudaError_t error) {
    static thread_local char text[32];
    snprintf(text, sizeof text, "emulated error %d", (int)error);
    return text;
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    return runtime_call(__func__, [&] {
        *count = DEVICES;
        return cudaSuccess;
    });
}

cudaError_t cudaGetDevice(int *device) {
    return runtime_call(__func__, [&] {
        *device = current_device;
        return cudaSuccess;
    });
}

cudaError_t cudaSetDevice(int device) {
    return runtime_call(__func__, [&] {
        PASS_ON(check_ordinal(device));
        current_device = device;
        return cudaSuccess;
    });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
    return runtime_call(__func__, [&] {
        PASS_ON(check_ordinal(device));
        *properties = {};
        snprintf(properties->name, sizeof properties->name, "Emulated GPU");
        properties->totalGlobalMem = DEVICE_BYTES;
        properties->major = 9;
        properties->multiProcessorCount = 4;
        properties->memoryPoolsSupported = lack != EMULATOR_LACKS_MEMORY_POOLS;
        properties->pageableMemoryAccess = reaches_system_memory;
        return cudaSuccess;
    });
}
