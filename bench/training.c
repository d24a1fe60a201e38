#include "training.h"

#include "footprint.h"
#include "gpu_memory.h"

/* In backward, the next gradient is made while the last one's update runs. */
enum { GRADIENTS_AT_ONCE = 2 };

static int64_t bytes_in_use(void) {
    size_t bytes = 0;
    require_gpu(gpu_bytes_in_use(GPU, &bytes));
    return (int64_t)bytes;
}

/* They are zeros, since values make no difference to memory. */
static void *new_bf16(int64_t count) {
    void *memory = NULL;
    require_gpu(gpu_allocate(GPU, (size_t)count * sizeof(uint16_t), &memory));
    return memory;
}

static void free_gradient(struct model *model, int64_t id) {
    require(optim_set_grad(model->optimizer, id, NULL));
    require_gpu(gpu_release(model->tensors[id].grad));
    model->tensors[id].grad = NULL;
}

/* Gives the most bytes that were in use. */
static int64_t backward_and_step(struct model *model, bool in_backward) {
    int64_t peak = 0;
    for (int64_t id = model->workload.tensors - 1; id >= 0; id--) {
        if (in_backward && id + GRADIENTS_AT_ONCE < model->workload.tensors)
            free_gradient(model, id + GRADIENTS_AT_ONCE);
        model->tensors[id].grad = new_bf16(model->tensors[id].count);
        require(optim_set_grad(model->optimizer, id, model->tensors[id].grad));
        if (in_backward)
            require(optim_apply(model->optimizer, &id, 1, NULL));
        else if (id == 0)
            require(optim_step(model->optimizer));
        const int64_t now = bytes_in_use();
        peak = now > peak ? now : peak;
    }
    return peak;
}

struct training_peak measure_training(const char *workload, bool in_backward, bool offload) {
    const optim_context_options cuda = {OPTIM_CONTEXT_OPTIONS_INIT, .backend = OPTIM_BACKEND_CUDA};
    struct model model = model_without_buffers(workload, &formats[FORMATS - 1]);
    struct training_peak found = {0};
    optim_context *context = NULL;
    require(optim_context_create(&cuda, &context)); /* the kernels' code is no part of it */
    const int64_t before = bytes_in_use();
    model.config.offload = offload;
    require(optim_create(context, &model.config, &model.optimizer));
    optim_context_destroy(context);
    for (int id = 0; id < model.workload.tensors; id++) {
        const int64_t bytes = model.tensors[id].count * (int64_t)sizeof(uint16_t);
        model.tensors[id].data = new_bf16(model.tensors[id].count);
        found.largest_gradient = bytes > found.largest_gradient ? bytes : found.largest_gradient;
    }
    model_add_to(&model, model.optimizer);

    found.on_gpu = backward_and_step(&model, in_backward) - before;
    found.pinned = memory_of(model.optimizer).offloaded;
    for (int id = 0; id < model.workload.tensors; id++) {
        require_gpu(gpu_release(model.tensors[id].grad));
        require_gpu(gpu_release(model.tensors[id].data));
    }
    model_destroy(&model);
    return found;
}
