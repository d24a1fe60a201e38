#include "gpu/host/device.cuh"

#include "gpu/kernels/kernels.cuh"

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

optim_status is_capturing(const struct device *device, bool *capturing) {
    return on_device(device, [&] { return vendor::is_capturing(device->stream, capturing); });
}

optim_status refuse_capture(const struct device *device, const char *action) {
    bool capturing = false;
    TRY(is_capturing(device, &capturing));
    if (capturing)
        return FAIL(OPTIM_ERROR_IN_GRAPH, "cannot %s while the stream is being captured", action);
    return OPTIM_OK;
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

static optim_status wait(const struct device *device) {
    return complete(device, [] { return OPTIM_OK; });
}

/* It is freed even if the wait fails, since the work has then failed too. */
static optim_status release_pinned(const struct device *device, void *memory, size_t /* bytes */) {
    const optim_status waited = wait(device);
    TRY(complete(device, [&] { return vendor::release_pinned(memory); }));
    return waited;
}

static optim_status allocate_pinned(const struct device *device, size_t bytes, void **memory) {
    void *fresh = nullptr;
    const optim_status status =
        complete(device, [&] { return vendor::allocate_pinned(bytes, &fresh); });
    if (status == OPTIM_OK) {
        *memory = memset(fresh, 0, bytes);
        return OPTIM_OK;
    }
    if (fresh)
        TRY(release_pinned(device, fresh, bytes));
    add_error_context("could not pin %zu bytes of host memory (WSL2 allows little to be pinned)",
                      bytes);
    return status;
}

optim_status locate(const struct device *device, const void *memory, vendor::location *found) {
    return on_device(device, [&] { return vendor::locate(memory, found); });
}

/* CUDA does not promise to order a memset or a copy within host memory with the stream's work, so
 * the next two wait, and then do those themselves. */

static optim_status zero(const struct device *device, void *memory, size_t bytes) {
    vendor::location target;
    TRY(locate(device, memory, &target));
    if (!vendor::is_on_host(target))
        return complete(device, [&] { return vendor::queue_zero(memory, bytes, device->stream); });
    TRY(wait(device));
    memset(memory, 0, bytes);
    return OPTIM_OK;
}

static optim_status copy(const struct device *device, void *to, const void *from, size_t bytes) {
    vendor::location target, source;
    TRY(refuse_capture(device, "read or write state or a report"));
    TRY(locate(device, to, &target));
    TRY(locate(device, from, &source));
    if (!vendor::is_on_host(target) || !vendor::is_on_host(source))
        return complete(device,
                        [&] { return vendor::queue_copy(to, from, bytes, device->stream); });
    TRY(wait(device));
    memmove(to, from, bytes);
    return OPTIM_OK;
}

static optim_status check_location(const struct device *device, const char *field,
                                   const void *memory, vendor::location found, const char *remedy) {
    if (vendor::is_on_host(found))
        return FAIL(OPTIM_ERROR_INVALID, "%s is %p, in host memory, but the context is on GPU %d%s",
                    field, memory, device->ordinal, remedy);
    if (found.kind == vendor::memory_kind::DEVICE && found.ordinal != device->ordinal)
        return FAIL(OPTIM_ERROR_INVALID, "%s is %p, on GPU %d, but the context is on GPU %d", field,
                    memory, found.ordinal, device->ordinal);
    return OPTIM_OK;
}

static optim_status check_device_pointer(const struct device *device, const char *field,
                                         const void *memory) {
    vendor::location found;
    TRY(locate(device, memory, &found));
    return check_location(device, field, memory, found, "");
}

static optim_status check_state_pointer(const struct device *device, const char *field,
                                        const void *memory) {
    vendor::location found;
    TRY(locate(device, memory, &found));
    if (found.kind == vendor::memory_kind::PINNED ||
        (found.kind == vendor::memory_kind::SYSTEM && device->reaches_system_memory))
        return OPTIM_OK;
    return check_location(device, field, memory, found,
                          ", which cannot reach it there: take it from optim_allocate_pinned");
}

static constexpr memory_ops memory_table = {
    allocate, release, allocate_pinned,      release_pinned,     zero,
    copy,     wait,    check_device_pointer, check_state_pointer};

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
                                    &device->has_pool, &device->reaches_system_memory));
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
