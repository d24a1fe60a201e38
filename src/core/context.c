#include "core/context.h"

#include "core/check.h"

/* A wrong value should be an error here, not a failure to make threads inside OpenMP. */
enum { MOST_THREADS = 4096 };

static optim_status check_threads(int32_t threads, optim_parallel_for parallel_for) {
    if (parallel_for && threads == 0)
        return FAIL(OPTIM_ERROR_INVALID, "threads is 0, but parallel_for needs a count");
    return check_count("threads", threads, MOST_THREADS);
}

static optim_status open_device(const optim_context_options *options, struct device *device) {
    TRY(CHECK_STRUCT(options, optim_context_options));
    TRY(check_threads(options->threads, options->parallel_for));
    *device = (struct device){.backend = &cpu_backend,
                              .threads = options->threads,
                              .parallel_for = options->parallel_for,
                              .parallel_for_user = options->parallel_for_user};
    const optim_allocator *allocator = options->allocator;
    if (allocator) {
        TRY(CHECK_STRUCT(allocator, optim_allocator));
        REQUIRE(allocator->allocate);
        REQUIRE(allocator->release);
        device->allocator = *allocator;
    }
    return device->backend->open(device, options);
}

optim_status optim_context_create(const optim_context_options *options, optim_context **context) {
    const optim_context_options defaults = {OPTIM_CONTEXT_OPTIONS_INIT};
    struct device device;
    struct heap heap = {.device = &device};
    struct block block;
    REQUIRE(context);
    TRY(open_device(options ? options : &defaults, &device));
    TRY(heap_allocate(&heap, ON_HOST, sizeof(optim_context), &block));

    optim_context *made = block.memory;
    made->device = device;
    atomic_init(&made->holders, 1);
    plan_init(&made->list_plan, &made->device);
    *context = made;
    return OPTIM_OK;
}

void optim_context_destroy(optim_context *context) {
    if (!context || atomic_fetch_sub(&context->holders, 1) > 1)
        return;
    plan_release(&context->list_plan);
    const struct device device = context->device;
    struct heap heap = {.device = &device};
    heap_release(&heap, ON_HOST, &(struct block){context, sizeof *context});
}

optim_status optim_context_set_threads(optim_context *context, int32_t threads) {
    REQUIRE(context);
    TRY(check_threads(threads, context->device.parallel_for));
    context->device.threads = threads;
    return OPTIM_OK;
}

optim_status optim_context_get_info(const optim_context *context, optim_context_info *info) {
    REQUIRE(context);
    TRY(CHECK_STRUCT(info, optim_context_info));
    info->isa = context->device.isa;
    info->threads = context->device.backend->thread_limit(&context->device);
    return OPTIM_OK;
}
