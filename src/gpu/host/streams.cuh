/* A GPU's further streams, and the events that order them. */
#ifndef GPU_HOST_STREAMS_CUH
#define GPU_HOST_STREAMS_CUH

#include "gpu/host/device.cuh"

namespace gpu {

/* Makes one of the vendor's calls with the device current. */
template <auto CALL, class... Arguments>
static optim_status call_on(const struct device *device, Arguments... arguments) {
    return on_device(device, [&] { return CALL(arguments...); });
}

static constexpr stream_ops stream_table = {
    call_on<vendor::create_stream, void **>,
    call_on<vendor::create_event, void **>,
    call_on<vendor::destroy_stream, void *>,
    call_on<vendor::destroy_event, void *>,
    call_on<vendor::record_event, void *, void *>,
    call_on<vendor::queue_wait, void *, void *>,
    call_on<vendor::queue_copy, void *, const void *, size_t, void *>};

} // namespace gpu

#endif
