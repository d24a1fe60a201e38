/* The GPU's entries in the table of sharding_ops. */
#ifndef GPU_HOST_SHARDING_CUH
#define GPU_HOST_SHARDING_CUH

#include "gpu/host/device.cuh"
#include "gpu/kernels/kernels.cuh"

namespace gpu {

optim_status queue_copies(const struct device *device, const struct copy *copies, int32_t count);
optim_status queue_averages(const struct device *device, const struct segment *segments,
                            int32_t count, const struct addends *addends);

/* `step` has the given measurement, and is not read without `work`. */
optim_status queue_summary(const struct device *device, const step_arguments &step,
                           const struct work_list *work, struct summary own,
                           struct summary *summaries, int32_t rank, int32_t ranks);
optim_status queue_verdict(const struct device *device, const struct summary *summaries,
                           int32_t rank, int32_t ranks, struct verdict *verdict, int64_t *alarm);
optim_status queue_tick(const struct device *device, int64_t *on_device, int64_t *on_host);

optim_status queue_row_merge(const struct device *device, const struct sparse_item *item,
                             int64_t row_width, int64_t room, int64_t *rows, char *sums);
optim_status queue_row_move(const struct device *device, const struct row_move *move);

/* One launch on the context's stream. */
template <class Arguments>
static optim_status launch_on(const struct device *device, void (*kernel)(Arguments), int32_t ctas,
                              int threads, const Arguments &arguments) {
    return on_device(
        device, [&] { return vendor::launch(kernel, ctas, threads, arguments, device->stream); });
}

} // namespace gpu

#endif
