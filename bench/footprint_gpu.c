#include <stdlib.h>

#include "footprint.h"
#include "gpu_memory.h"
#include "support.h"
#include "workloads.h"

/* The driver's pool grows in blocks. Their size is not documented, so this is an allowance. */
enum { POOL_BLOCK_BYTES = 32 << 20, GPU = 0 };

static void require_gpu(const char *fault) {
    if (fault)
        die("the GPU failed: %s", fault);
}

/* The weights and gradients are zeros, since values make no difference to memory. */
struct gpu_model {
    struct workload workload;
    void *buffer;
    optim_optimizer *optimizer;
};

static struct gpu_model gpu_model_create(const char *workload) {
    struct gpu_model model = {.workload = workload_create(workload)};
    const size_t bytes = 2 * (size_t)model.workload.elements * sizeof(float);
    require_gpu(gpu_allocate(GPU, bytes, &model.buffer));
    return model;
}

static void gpu_model_destroy(struct gpu_model *model) {
    require(optim_destroy(model->optimizer));
    require_gpu(gpu_release(model->buffer));
    workload_destroy(&model->workload);
}

static void gpu_model_start(struct gpu_model *model, bool amsgrad,
                            const optim_allocator *allocator) {
    const optim_context_options options = {OPTIM_CONTEXT_OPTIONS_INIT, .allocator = allocator,
                                           .backend = OPTIM_BACKEND_CUDA, .device = GPU};
    optim_config config = OPTIM_ADAMW_DEFAULTS;
    optim_context *context = NULL;
    config.amsgrad = amsgrad;
    require(optim_context_create(&options, &context));
    require(optim_create(context, &config, &model->optimizer));
    optim_context_destroy(context);

    float *weights = model->buffer;
    for (int i = 0; i < model->workload.tensors; weights += model->workload.sizes[i++]) {
        const optim_tensor tensor = {OPTIM_TENSOR_INIT, .data = weights,
                                     .grad = weights + model->workload.elements,
                                     .count = model->workload.sizes[i]};
        require(optim_add(model->optimizer, &tensor, NULL));
    }
    require(optim_step(model->optimizer));
}

/* Only the GPU's memory is counted. */
static void *counted_allocate(void *tally, size_t bytes, size_t alignment, int32_t device,
                              void *stream) {
    (void)stream;
    void *memory = NULL;
    if (device == OPTIM_HOST)
        return posix_memalign(&memory, alignment, bytes) == 0 ? memory : NULL;
    require_gpu(gpu_allocate(device, bytes, &memory));
    tally_add(tally, (int64_t)bytes);
    return memory;
}

static void counted_release(void *tally, void *memory, size_t bytes, int32_t device, void *stream) {
    (void)stream;
    if (device == OPTIM_HOST) {
        free(memory);
        return;
    }
    require_gpu(gpu_release(memory));
    tally_add(tally, -(int64_t)bytes);
}

static void read_tally(const optim_optimizer *optimizer, const void *source,
                       struct footprint *footprint) {
    const struct tally *tally = source;
    optim_memory memory = {OPTIM_MEMORY_INIT};
    require(optim_get_memory(optimizer, &memory));
    footprint->readings[0].bytes = memory.on_gpu;
    footprint->readings[1].bytes = tally->live;
    footprint->readings[2].bytes = tally->peak;
}

struct footprint gpu_footprint_by_allocator(const char *workload, bool amsgrad, int threads) {
    (void)threads;
    struct footprint footprint = {
        3, {{.measure = "on_gpu"}, {.measure = "allocated"}, {.measure = "allocated peak"}}};
    struct tally tally = {0};
    const optim_allocator allocator = {OPTIM_ALLOCATOR_INIT, .user = &tally,
                                       .allocate = counted_allocate, .release = counted_release};
    struct gpu_model model = gpu_model_create(workload);
    gpu_model_start(&model, amsgrad, &allocator);
    read_while_stepping(model.optimizer, read_tally, &tally, &footprint);
    gpu_model_destroy(&model);
    return footprint;
}

static int64_t bytes_in_use(void) {
    size_t bytes = 0;
    require_gpu(gpu_bytes_in_use(GPU, &bytes));
    return (int64_t)bytes;
}

static void read_driver(const optim_optimizer *optimizer, const void *source,
                        struct footprint *footprint) {
    (void)optimizer;
    const int64_t *before = source;
    footprint->readings[0].bytes = bytes_in_use() - *before;
}

struct footprint gpu_footprint_by_driver(const char *workload, bool amsgrad, int threads) {
    (void)threads;
    struct footprint footprint = {1, {{.measure = "cudaMemGetInfo", .granule = POOL_BLOCK_BYTES}}};

    /* The kernels' code is not state, so a small model brings it in first. */
    struct gpu_model small = gpu_model_create("1x1");
    gpu_model_start(&small, amsgrad, NULL);
    gpu_model_destroy(&small);

    struct gpu_model model = gpu_model_create(workload);
    const int64_t before = bytes_in_use();
    gpu_model_start(&model, amsgrad, NULL);
    read_while_stepping(model.optimizer, read_driver, &before, &footprint);
    gpu_model_destroy(&model);
    return footprint;
}
