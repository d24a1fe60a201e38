#include "cpu/streams.h"

static optim_status create_nothing(const struct device *device, void **handle) {
    (void)device;
    *handle = NULL;
    return OPTIM_OK;
}

static optim_status destroy_nothing(const struct device *device, void *handle) {
    (void)device, (void)handle;
    return OPTIM_OK;
}

static optim_status already_in_order(const struct device *device, void *event, void *stream) {
    (void)device, (void)event, (void)stream;
    return OPTIM_OK;
}

static optim_status copy_now(const struct device *device, void *to, const void *from, size_t bytes,
                             void *stream) {
    (void)stream;
    return device_copy(device, to, from, bytes);
}

const struct stream_ops cpu_streams = {.create_stream = create_nothing,
                                       .create_event = create_nothing,
                                       .destroy_stream = destroy_nothing,
                                       .destroy_event = destroy_nothing,
                                       .record = already_in_order,
                                       .wait_for = already_in_order,
                                       .queue_copy = copy_now};
