/* Contexts, devices and instruction sets. */
#include "core/context.h"
#include "api/arguments.h"

optim_status optim_device_count(optim_backend backend, int32_t *count) {
    const struct backend *table = NULL;
    REQUIRE(count);
    TRY(find_backend(backend, &table));
    return table->count_devices(count);
}

const char *optim_isa_name(optim_isa isa) {
    return name_of_isa(isa);
}

bool optim_isa_available(optim_isa isa) {
    return can_run_isa(isa);
}

optim_status optim_context_create(const optim_context_options *options, optim_context **context) {
    REQUIRE(context);
    if (!options)
        return context_create(&(optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT}, context);
    TRY(CHECK_SIZE(optim_context_options, options));
    TRY(CHECK_OPTIONAL_SIZE(optim_allocator, options->allocator));
    return context_create(options, context);
}

optim_status optim_context_destroy(optim_context *context) {
    return context ? context_destroy(context) : OPTIM_OK;
}

optim_status optim_context_set_threads(optim_context *context, int32_t threads) {
    REQUIRE(context);
    return context_set_threads(context, threads);
}

optim_status optim_context_set_stream(optim_context *context, void *stream) {
    REQUIRE(context);
    return context_set_stream(context, stream);
}

optim_status optim_context_get_info(const optim_context *context, optim_context_info *info) {
    REQUIRE(context);
    TRY(CHECK_SIZE(optim_context_info, info));
    const struct device *device = context_device(context);
    *info =
        (optim_context_info){OPTIM_CONTEXT_INFO_INIT,
                             .backend = is_host(device) ? OPTIM_BACKEND_CPU : OPTIM_BACKEND_CUDA,
                             .device = device->ordinal,
                             .name = device->name,
                             .isa = device->isa,
                             .threads = device->backend->thread_limit(device)};
    return OPTIM_OK;
}

optim_status optim_allocate_pinned(optim_context *context, size_t bytes, void **memory) {
    REQUIRE(context);
    REQUIRE(memory);
    TRY(check_not_capturing(context_kernel_optimizer(context), "pin memory"));
    return allocate_at(context_device(context), PINNED, bytes ? bytes : 1, memory);
}

optim_status optim_release_pinned(optim_context *context, void *memory, size_t bytes) {
    REQUIRE(context);
    if (!memory)
        return OPTIM_OK;
    TRY(check_not_capturing(context_kernel_optimizer(context), "release pinned memory"));
    return release_from(context_device(context), PINNED,
                        (struct allocation){memory, bytes ? bytes : 1});
}
