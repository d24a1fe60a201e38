#include "model.h"

#include <stdlib.h>

#include "support.h"

struct model model_create(const char *workload) {
    struct model model = {.workload = workload_create(workload)};
    model.tensors = allocate(model.workload.tensors, sizeof *model.tensors);
    for (int i = 0; i < model.workload.tensors; i++) {
        struct span *tensor = &model.tensors[i];
        *tensor = (struct span){.count = model.workload.sizes[i]};
        tensor->weights = allocate(tensor->count, sizeof(float));
        tensor->grad = allocate(tensor->count, sizeof(float));
        fill_values(tensor->weights, tensor->count, WEIGHT_SCALE, 2 * (uint32_t)i);
        fill_values(tensor->grad, tensor->count, GRADIENT_SCALE, 2 * (uint32_t)i + 1);
    }
    return model;
}

void model_destroy(struct model *model) {
    require(optim_destroy(model->optimizer));
    for (int i = 0; i < model->workload.tensors; i++) {
        free(model->tensors[i].weights);
        free(model->tensors[i].grad);
    }
    free(model->tensors);
    workload_destroy(&model->workload);
}

static void find_state(struct model *model) {
    for (int i = 0; i < model->workload.tensors; i++) {
        optim_tensor tensor = {OPTIM_TENSOR_INIT};
        require(optim_get_tensor(model->optimizer, i, &tensor));
        model->tensors[i].moment1 = tensor.moment1;
        model->tensors[i].moment2 = tensor.moment2;
        model->tensors[i].moment2_max = tensor.moment2_max;
    }
}

void model_start(struct model *model, bool amsgrad, int threads, const optim_allocator *allocator) {
    const optim_context_options options = {OPTIM_CONTEXT_OPTIONS_INIT, .threads = threads,
                                           .allocator = allocator};
    optim_context *context = NULL;
    model->threads = threads;
    model->config = (optim_config)OPTIM_ADAMW_DEFAULTS;
    model->config.amsgrad = amsgrad;
    require(optim_destroy(model->optimizer));
    require(optim_context_create(&options, &context));
    require(optim_create(context, &model->config, &model->optimizer));
    optim_context_destroy(context);

    for (int i = 0; i < model->workload.tensors; i++) {
        const struct span *span = &model->tensors[i];
        const optim_tensor tensor = {OPTIM_TENSOR_INIT, .data = span->weights, .grad = span->grad,
                                     .count = span->count};
        require(optim_add(model->optimizer, &tensor, NULL));
    }
    step_optimizer(model->optimizer);
    find_state(model);
}

int traffic_per_element(const struct model *model) {
    const int written = model->config.amsgrad ? 4 : 3;
    const int read = written + 1;
    return (read + written) * (int)sizeof(float);
}

void step_optimizer(void *optimizer) {
    require(optim_step(optimizer));
}
