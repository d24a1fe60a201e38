/* The launches for the averages of weights that a step does not update. See fused/ema.h. */
#ifndef GPU_KERNELS_EMA_CUH
#define GPU_KERNELS_EMA_CUH

#include "gpu/kernels/kernels.cuh"

namespace gpu {

/* Comes between a step's decision and its updates, for the rows of tables with stamps. */
optim_status launch_catching_up(const struct backend_view *view, const struct work_list *work,
                                const step_arguments &step);

optim_status launch_idle_averages(const struct backend_view *view, const struct idle_tensors &idle,
                                  const step_arguments &step);

optim_status launch_ema_copy(const struct device_tensor &tensor, bool to_weights, void *stream);

} // namespace gpu

#endif
