/* A GPU and its memory. */
#ifndef GPU_HOST_DEVICE_CUH
#define GPU_HOST_DEVICE_CUH

#include "backend.h"
#include "gpu/vendor/vendor.cuh"

namespace gpu {

/* Runs `action` with the device current, and then restores the caller's. */
template <class Action> static optim_status on_device(const struct device *device, Action action) {
    int callers = 0;
    TRY(vendor::current_device(&callers));
    if (callers == device->ordinal)
        return action();
    TRY(vendor::set_current_device(device->ordinal));
    const optim_status status = action();
    const optim_status restored = vendor::set_current_device(callers);
    return restored != OPTIM_OK ? restored : status;
}

/* Runs `action` on the device, and waits for the stream. */
template <class Action> static optim_status complete(const struct device *device, Action action) {
    return on_device(device, [&] {
        return vendor::despite_other_captures([&] {
            TRY(action());
            return vendor::wait(device->stream);
        });
    });
}

optim_status locate(const struct device *device, const void *memory, vendor::location *found);

optim_status count_devices(int32_t *count);
optim_status open_device(struct device *device, const optim_context_options *options);

optim_status is_capturing(const struct device *device, bool *capturing);

/* Fails while the stream is being captured. `action` completes "cannot ...". */
optim_status refuse_capture(const struct device *device, const char *action);

} // namespace gpu

#endif
