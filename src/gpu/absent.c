/* Takes the place of this folder in a build without CUDA. */
#include "backend.h"
#include "base/error.h"

optim_status find_cuda_backend(const struct backend **backend) {
    (void)backend;
    return FAIL(OPTIM_ERROR_NOT_BUILT, "this liboptim was built without CUDA");
}

bool is_gpu_memory(const void *memory) {
    (void)memory;
    return false;
}
