/* Contexts, devices and instruction sets. */
#include "core/context.h"
#include "api/arguments.h"

optim_status optim_device_count(optim_backend backend, int32_t *count) {
    REQUIRE(count);
    return count_devices_of(backend, count);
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
    *info = context_info(context);
    return OPTIM_OK;
}

optim_status optim_allocate_pinned(optim_context *context, size_t bytes, void **memory) {
    REQUIRE(context);
    REQUIRE(memory);
    return context_allocate_pinned(context, bytes, memory);
}

optim_status optim_release_pinned(optim_context *context, void *memory, size_t bytes) {
    REQUIRE(context);
    return memory ? context_release_pinned(context, memory, bytes) : OPTIM_OK;
}
