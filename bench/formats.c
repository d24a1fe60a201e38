#include "formats.h"

#include <stdlib.h>
#include <string.h>

#include "model.h"
#include "support.h"

/* A whole number of bytes is given 1% for overhead. The limits for 8 bits include theirs. */
const struct format formats[FORMATS] = {
    {"f32", OPTIM_F32, OPTIM_MASTER_NONE, OPTIM_FORMAT_FULL, 16 * 1.01},
    {"bf16 split16, f32 moments", OPTIM_BF16, OPTIM_MASTER_SPLIT16, OPTIM_FORMAT_FULL, 14 * 1.01},
    {"bf16 stochastic, bf16 moments", OPTIM_BF16, OPTIM_MASTER_STOCHASTIC, OPTIM_FORMAT_BF16,
     8 * 1.01},
    {"bf16 split8, 8-bit moments", OPTIM_BF16, OPTIM_MASTER_SPLIT8, OPTIM_FORMAT_8BIT, 7.15},
    {"bf16 stochastic, 8-bit moments", OPTIM_BF16, OPTIM_MASTER_STOCHASTIC, OPTIM_FORMAT_8BIT,
     6.15}};

/* For an f32 that is not too large. One that would be subnormal becomes zero. */
static uint16_t cut_to_f16(uint32_t bits) {
    const int32_t size = (int32_t)((bits & 0x7fffffff) >> 13) - ((127 - 15) << 10);
    return (uint16_t)((bits >> 16 & 0x8000) | (uint32_t)(size < 1 << 10 ? 0 : size));
}

/* Piece by piece, since an f32 copy of a whole tensor would show in the peak of memory. */
static void fill_narrow(uint16_t *values, optim_dtype dtype, int64_t count, float scale,
                        uint32_t seed) {
    float piece[4096];
    for (int64_t first = 0; first < count; first += COUNT_OF(piece)) {
        const int64_t length = smaller(COUNT_OF(piece), count - first);
        fill_values(piece, length, scale, seed + (uint32_t)first);
        for (int64_t i = 0; i < length; i++) {
            uint32_t bits;
            memcpy(&bits, &piece[i], sizeof bits);
            values[first + i] = dtype == OPTIM_BF16 ? (uint16_t)(bits >> 16) : cut_to_f16(bits);
        }
    }
}

static void *filled_buffer(optim_dtype dtype, int64_t count, float scale, uint32_t seed) {
    void *buffer = allocate(count, dtype == OPTIM_F32 ? sizeof(float) : sizeof(uint16_t));
    if (dtype == OPTIM_F32)
        fill_values(buffer, count, scale, seed);
    else
        fill_narrow(buffer, dtype, count, scale, seed);
    return buffer;
}

struct formatted_model formatted_model_create(const char *workload, const struct format *format,
                                              bool amsgrad, int threads) {
    struct formatted_model model = {.workload = workload_create(workload)};
    const optim_context_options options = {OPTIM_CONTEXT_OPTIONS_INIT, .threads = threads};
    optim_context *context = NULL;
    optim_config config = OPTIM_ADAMW_DEFAULTS;
    config.amsgrad = amsgrad;
    config.master_format = format->master;
    config.moment1_format = config.moment2_format = format->moments;
    require(optim_context_create(&options, &context));
    require(optim_create(context, &config, &model.optimizer));
    optim_context_destroy(context);

    model.tensors = allocate(model.workload.tensors, sizeof *model.tensors);
    for (int i = 0; i < model.workload.tensors; i++) {
        const int64_t count = model.workload.sizes[i];
        model.tensors[i] = (optim_tensor){
            OPTIM_TENSOR_INIT, .count = count, .dtype = format->dtype,
            .data = filled_buffer(format->dtype, count, WEIGHT_SCALE, 2 * (uint32_t)i),
            .grad = filled_buffer(format->dtype, count, GRADIENT_SCALE, 2 * (uint32_t)i + 1)};
        require(optim_add(model.optimizer, &model.tensors[i], NULL));
    }
    step_optimizer(model.optimizer);
    return model;
}

void formatted_model_destroy(struct formatted_model *model) {
    require(optim_destroy(model->optimizer));
    for (int i = 0; i < model->workload.tensors; i++) {
        free(model->tensors[i].data);
        free(model->tensors[i].grad);
    }
    free(model->tensors);
    workload_destroy(&model->workload);
}
