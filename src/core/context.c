#include "core/context.h"

#include <stdatomic.h>

#include "base/check.h"
#include "core/optimizer_private.h"

struct optim_context {
    struct device device;
    atomic_long references; /* the caller's handle, and each optimizer */
    optim_optimizer kernel_optimizer;
};

/* A wrong value should be an error here, not a failure to make threads inside OpenMP. */
enum { MOST_THREADS = 4096 };

optim_status find_backend(optim_backend kind, const struct backend **backend) {
    if (kind == OPTIM_BACKEND_CUDA)
        return find_cuda_backend(backend);
    if (kind != OPTIM_BACKEND_CPU)
        return FAIL(OPTIM_ERROR_INVALID, "backend is %d, which is no optim_backend", (int)kind);
    *backend = &cpu_backend;
    return OPTIM_OK;
}

static bool is_cpu(const struct device *device) {
    return device->backend == &cpu_backend;
}

static optim_status set_threads(struct device *device, int32_t threads) {
    if (!is_cpu(device) && threads != 0)
        return FAIL(OPTIM_ERROR_UNSUPPORTED, "threads applies to the CPU, not to a CUDA context");
    if (is_cpu(device) && device->parallel_for && threads == 0)
        return FAIL(OPTIM_ERROR_INVALID, "threads is 0, but parallel_for needs a count");
    TRY(check_count("threads", threads, MOST_THREADS));
    device->threads = threads;
    return OPTIM_OK;
}

static optim_status set_stream(struct device *device, void *stream) {
    if (is_cpu(device) && stream)
        return FAIL(OPTIM_ERROR_UNSUPPORTED, "stream applies to a CUDA context, not to the CPU");
    device->stream = stream;
    return OPTIM_OK;
}

static optim_status open_device(const optim_context_options *options, struct device *device) {
    *device = (struct device){.parallel_for = options->parallel_for,
                              .parallel_for_user = options->parallel_for_user};
    TRY(find_backend(options->backend, &device->backend));
    TRY(set_threads(device, options->threads));
    TRY(set_stream(device, options->stream));
    const optim_allocator *allocator = options->allocator;
    if (allocator) {
        REQUIRE(allocator->allocate);
        REQUIRE(allocator->release);
        device->allocator = *allocator;
    }
    return device->backend->open(device, options);
}

optim_status context_create(const optim_context_options *options, optim_context **context) {
    struct device device;
    struct heap heap = {.device = &device};
    struct allocation allocation;
    TRY(open_device(options, &device));
    TRY(heap_allocate(&heap, ON_HOST, sizeof(optim_context), &allocation));

    optim_context *made = allocation.memory;
    made->device = device;
    atomic_init(&made->references, 1);
    optimizer_init(&made->kernel_optimizer, &made->device);
    *context = made;
    return OPTIM_OK;
}

void context_retain(optim_context *context) {
    atomic_fetch_add(&context->references, 1);
}

optim_status context_release(optim_context *context) {
    if (atomic_fetch_sub(&context->references, 1) > 1)
        return OPTIM_OK;
    optimizer_release(&context->kernel_optimizer);
    const struct device device = context->device;
    struct heap heap = {.device = &device, .trouble = context->kernel_optimizer.view.heap.trouble};
    heap_release(&heap, ON_HOST, &(struct allocation){context, sizeof *context});
    return heap.trouble;
}

optim_status context_destroy(optim_context *context) {
    const bool frees = atomic_load(&context->references) == 1 &&
                       context->kernel_optimizer.view.heap.bytes[ON_DEVICE] > 0;
    const optim_status allowed =
        frees ? check_not_capturing(&context->kernel_optimizer, "destroy the context") : OPTIM_OK;
    if (allowed == OPTIM_ERROR_IN_GRAPH)
        return allowed;
    const optim_status released = context_release(context);
    return allowed != OPTIM_OK ? allowed : released;
}

optim_status context_set_threads(optim_context *context, int32_t threads) {
    return set_threads(&context->device, threads);
}

optim_status context_set_stream(optim_context *context, void *stream) {
    return set_stream(&context->device, stream);
}

const struct device *context_device(const optim_context *context) {
    return &context->device;
}

optim_optimizer *context_kernel_optimizer(optim_context *context) {
    return &context->kernel_optimizer;
}
