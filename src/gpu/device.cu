#include "gpu/device.cuh"

#include "gpu/kernels.cuh"

namespace gpu {

/* A warp's accesses then fall into the fewest memory transactions. */
constexpr size_t STATE_ALIGNMENT = 128;

optim_status count_devices(int32_t *count) {
    int found = 0;
    TRY(vendor::count_devices(&found));
    if (found == 0)
        return FAIL(OPTIM_ERROR_NO_DEVICE, "the driver finds no CUDA device");
    *count = found;
    return OPTIM_OK;
}

optim_status refuse_capture(const struct device *device, const char *action) {
    bool capturing = false;
    TRY(on_device(device, [&] { return vendor::is_capturing(device->stream, &capturing); }));
    if (capturing)
        return FAIL(OPTIM_ERROR_IN_GRAPH, "cannot %s while the stream is being captured", action);
    return OPTIM_OK;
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

static optim_status release(const struct device *device, void *memory, size_t /* bytes */) {
    return complete(device,
                    [&] { return vendor::release(memory, device->has_pool, device->stream); });
}

static optim_status allocate(const struct device *device, size_t bytes, void **memory) {
    void *fresh = nullptr;
    const optim_status status = complete(device, [&] {
        TRY(vendor::allocate(bytes, device->has_pool, device->stream, &fresh));
        return vendor::queue_zero(fresh, bytes, device->stream);
    });
    if (status == OPTIM_OK)
        *memory = fresh;
    else if (fresh)
        TRY(release(device, fresh, bytes));
    return status;
}

static optim_status zero(const struct device *device, void *memory, size_t bytes) {
    return complete(device, [&] { return vendor::queue_zero(memory, bytes, device->stream); });
}

static optim_status copy(const struct device *device, void *to, const void *from, size_t bytes) {
    TRY(refuse_capture(device, "read or write state or a report"));
    return complete(device, [&] { return vendor::queue_copy(to, from, bytes, device->stream); });
}

static optim_status wait(const struct device *device) {
    return complete(device, [] { return OPTIM_OK; });
}

static optim_status check_device_pointer(const struct device *device, const char *field,
                                         const void *memory) {
    int owner = OPTIM_HOST;
    TRY(on_device(device, [&] { return vendor::owner_of(memory, &owner); }));
    if (owner == OPTIM_HOST)
        return FAIL(OPTIM_ERROR_INVALID, "%s is %p, in host memory, but the context is on GPU %d",
                    field, memory, device->ordinal);
    if (owner != device->ordinal && owner != vendor::ANY_DEVICE)
        return FAIL(OPTIM_ERROR_INVALID, "%s is %p, on GPU %d, but the context is on GPU %d", field,
                    memory, owner, device->ordinal);
    return OPTIM_OK;
}

static constexpr memory_ops memory_table = {allocate, release, zero,
                                            copy,     wait,    check_device_pointer};

optim_status open_device(struct device *device, const optim_context_options *options) {
    if (options->isa != OPTIM_ISA_AUTO || options->parallel_for)
        return FAIL(OPTIM_ERROR_UNSUPPORTED, "%s applies to the CPU, not to a CUDA context",
                    options->parallel_for ? "parallel_for" : "isa");
    int32_t count = 0;
    TRY(count_devices(&count));
    if (options->device < 0 || options->device >= count)
        return FAIL(OPTIM_ERROR_NO_DEVICE, "device is %d, but there are %d CUDA devices",
                    options->device, count);
    device->memory = &memory_table;
    device->ordinal = options->device;
    device->alignment = STATE_ALIGNMENT;
    return on_device(device, [&] {
        TRY(vendor::describe_device(device->ordinal, device->name, sizeof device->name,
                                    &device->has_pool));
        const optim_status status = load_kernels(&device->can_start_early);
        if (status == OPTIM_ERROR_UNSUPPORTED)
            add_error_context("CUDA_ARCHS of this build lacks %s", device->name);
        return status;
    });
}

} // namespace gpu

bool is_gpu_memory(const void *memory) {
    return vendor::is_device_only(memory);
}
