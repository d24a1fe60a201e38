/* The kernel that advances a managed loss scale. */
#include "gpu/kernels/kernels.cuh"

namespace gpu {

struct finish_arguments {
    struct control *control;
    struct scaling_policy policy;
};

static __global__ void finish_kernel(const __grid_constant__ finish_arguments arguments) {
    advance_loss_scale(arguments.control, &arguments.policy);
}

optim_status load_finish_kernel() {
    return vendor::load(finish_kernel);
}

optim_status launch_finish(struct control *control, const struct scaling_policy &policy,
                           void *stream) {
    return vendor::launch(finish_kernel, 1, 1, finish_arguments{control, policy}, stream);
}

} // namespace gpu
