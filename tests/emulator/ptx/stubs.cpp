/* The calls that nvcc's host stubs make into the runtime. Their kernels are interpreted from the
 * file that EMULATOR_PTX names. With EMULATOR_LIST_UNUSED, those that a program has not launched
 * are printed when it ends. */
#include <stdio.h>
#include <stdlib.h>

#include "../machine.h"
#include "cta.h"

using namespace emulator;

namespace {

struct registered {
    std::string name;
    ptx::kernel parsed; /* at its first launch */
};

struct registry : std::map<const void *, registered> {
    ~registry() {
        for (const auto &[stub, kernel] : *this)
            if (kernel.parsed.code.empty() && getenv("EMULATOR_LIST_UNUSED"))
                printf("never launched: %s\n", kernel.name.c_str());
    }
};

registry &kernels() {
    static registry all;
    return all;
}

const ptx::listing &all_ptx() {
    static const ptx::listing code(getenv("EMULATOR_PTX") ? getenv("EMULATOR_PTX") : "");
    return code;
}

const ptx::kernel &kernel_of(const void *stub) {
    const std::lock_guard<std::mutex> only_caller(machine_lock);
    registered &kernel = kernels().at(stub);
    if (kernel.parsed.code.empty())
        kernel.parsed = all_ptx().parse(kernel.name);
    return kernel.parsed;
}

} // namespace

int emulator::ptx_version() {
    return all_ptx().architecture;
}

void emulator::run_grid(const launch &request) {
    request.kernel();
}

bool emulator::is_named(const void *kernel, const char *name) {
    return kernels().at(kernel).name.find(name) != std::string::npos;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void * /* stub */) {
    return load_kernel(attributes);
}

/* Every kernel of the library has one parameter, and a grid and a block of one dimension. */
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *func, void **args) {
    const ptx::kernel &code = kernel_of(func);
    const char *first = static_cast<char *>(args[0]);
    const std::vector<char> parameters(first, first + code.parameter_bytes);
    const unsigned ctas = config->gridDim.x, threads = config->blockDim.x;
    const bool is_early = starts_early(*config);
    return queue_launch(*config, func, parameters.size(),
                        [=, &code] { ptx::run_kernel(code, parameters, ctas, threads, is_early); });
}

// NOLINTBEGIN(bugprone-reserved-identifier): these are NVIDIA's names.
extern "C" {

void **__cudaRegisterFatBinary(void * /* binary */) {
    static void *handle;
    return &handle;
}

void __cudaRegisterFatBinaryEnd(void ** /* handle */) {}

void __cudaUnregisterFatBinary(void ** /* handle */) {}

/* It is given more arguments than these. */
void __cudaRegisterFunction(void ** /* handle */, const char *stub, char * /* function */,
                            const char *name) {
    kernels()[stub].name = name;
}

/* A stub's body is for launches with <<< >>>, of which the library has none. */
void __cudaPopCallConfiguration() {
    fault("a kernel's stub is called");
}

void __cudaGetKernel() __attribute__((alias("__cudaPopCallConfiguration")));
void __cudaLaunchKernel() __attribute__((alias("__cudaPopCallConfiguration")));
void __cudaInitModule() __attribute__((alias("__cudaPopCallConfiguration")));
}
// NOLINTEND(bugprone-reserved-identifier)
