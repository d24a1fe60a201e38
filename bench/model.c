#include "model.h"

#include <stdlib.h>
#include <string.h>

/* A whole number of bytes is given 1% for overhead. The limits for 8 bits include theirs. */
const struct format formats[FORMATS] = {
    {"f32", OPTIM_F32, OPTIM_MASTER_NONE, OPTIM_FORMAT_FULL, 16 * 1.01},
    {"bf16 split16, f32 moments", OPTIM_BF16, OPTIM_MASTER_SPLIT16, OPTIM_FORMAT_FULL, 14 * 1.01},
    {"bf16 stochastic, bf16 moments", OPTIM_BF16, OPTIM_MASTER_STOCHASTIC, OPTIM_FORMAT_BF16,
     8 * 1.01},
    {"bf16 split8, 8-bit moments", OPTIM_BF16, OPTIM_MASTER_SPLIT8, OPTIM_FORMAT_8BIT, 7.15},
    {"bf16 stochastic, 8-bit moments", OPTIM_BF16, OPTIM_MASTER_STOCHASTIC, OPTIM_FORMAT_8BIT,
     6.15}};

static uint32_t scramble(uint32_t bits) {
    bits = (bits ^ (bits >> 16)) * 0x85ebca6bU;
    bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
    return bits ^ (bits >> 16);
}

/* Each value is a hash of its index, so the loop runs on vectors and threads. */
float *fill_values(float *values, int64_t count, float scale, uint32_t seed) {
    const float deviation_of_sum = 26755.0F; /* of two uniform 16-bit numbers: 2^16 / sqrt(6) */
    const uint32_t start = scramble(seed + 1);
    OPENMP(omp parallel for schedule(static) if (count > 65536))
    for (int64_t i = 0; i < count; i++) {
        const uint32_t bits = scramble(start + (uint32_t)i);
        const int32_t sum = (int32_t)((bits >> 16) + (bits & 0xffff));
        values[i] = ((float)sum - 65535.5F) * (1 / deviation_of_sum) * scale;
    }
    return values;
}

/* For an f32 that is not too large. One that would be subnormal becomes zero. */
static uint16_t cut_to_f16(uint32_t bits) {
    const int32_t size = (int32_t)((bits & 0x7fffffff) >> 13) - ((127 - 15) << 10);
    return (uint16_t)((bits >> 16 & 0x8000) | (uint32_t)(size < 1 << 10 ? 0 : size));
}

/* 16 bits go piece by piece, since an f32 copy of a tensor would show in the peak of memory. */
static void *filled_buffer(const optim_tensor *tensor, float scale, uint32_t seed) {
    if (tensor->dtype == OPTIM_F32)
        return fill_values(allocate(tensor->count, sizeof(float)), tensor->count, scale, seed);
    uint16_t *values = allocate(tensor->count, sizeof *values);
    const bool is_f16 = tensor->dtype == OPTIM_F16;
    float piece[4096];
    for (int64_t first = 0; first < tensor->count; first += COUNT_OF(piece)) {
        const int64_t length = smaller(COUNT_OF(piece), tensor->count - first);
        fill_values(piece, length, scale, seed + (uint32_t)first);
        for (int64_t i = 0; i < length; i++) {
            uint32_t bits;
            memcpy(&bits, &piece[i], sizeof bits);
            values[first + i] = is_f16 ? cut_to_f16(bits) : (uint16_t)(bits >> 16);
        }
    }
    return values;
}

struct model model_without_buffers(const char *workload, const struct format *format) {
    struct model model = {list_tensors(workload, NULL), .config = OPTIM_ADAMW_DEFAULTS};
    model.config.master_format = format->master;
    model.config.moment1_format = model.config.moment2_format = format->moments;
    model.tensors = allocate(model.workload.tensors, sizeof *model.tensors);
    for (int i = 0; i < model.workload.tensors; i++)
        model.tensors[i] = (optim_tensor){OPTIM_TENSOR_INIT, .dtype = format->dtype};
    list_tensors(workload, model.tensors);
    return model;
}

struct model model_create(const char *workload, const struct format *format) {
    struct model model = model_without_buffers(workload, format);
    model.owns_buffers = true;
    for (int i = 0; i < model.workload.tensors; i++) {
        optim_tensor *tensor = &model.tensors[i];
        tensor->data = filled_buffer(tensor, WEIGHT_SCALE, 2 * (uint32_t)i);
        tensor->grad = filled_buffer(tensor, GRADIENT_SCALE, 2 * (uint32_t)i + 1);
    }
    return model;
}

struct model model_over(const char *workload, float *weights, float *grads) {
    struct model model = model_without_buffers(workload, F32_FORMAT);
    for (int64_t i = 0, first = 0; i < model.workload.tensors; first += model.tensors[i++].count) {
        model.tensors[i].data = weights + first;
        model.tensors[i].grad = grads + first;
    }
    return model;
}

void model_destroy(struct model *model) {
    require(optim_destroy(model->optimizer));
    for (int i = 0; model->owns_buffers && i < model->workload.tensors; i++) {
        free(model->tensors[i].data);
        free(model->tensors[i].grad);
    }
    free(model->tensors);
}

void model_add_to(const struct model *model, optim_optimizer *optimizer) {
    for (int i = 0; i < model->workload.tensors; i++)
        require(optim_add(optimizer, &model->tensors[i], NULL));
}

void model_start(struct model *model, bool amsgrad, optim_context_options where) {
    optim_context *context = NULL;
    model->threads = where.threads;
    model->config.amsgrad = amsgrad;
    require(optim_destroy(model->optimizer));
    require(optim_context_create(&where, &context));
    require(optim_create(context, &model->config, &model->optimizer));
    optim_context_destroy(context);
    model_add_to(model, model->optimizer);
    if (model->config.grad_sum_format)
        require(optim_accumulate(model->optimizer, NULL, OPTIM_ALL_TENSORS));
    step_optimizer(model->optimizer);
}

void step_optimizer(void *optimizer) {
    require(optim_step(optimizer));
}

optim_memory memory_of(const optim_optimizer *optimizer) {
    optim_memory memory = {OPTIM_MEMORY_INIT};
    require(optim_get_memory(optimizer, &memory));
    return memory;
}
