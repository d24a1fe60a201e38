#include "sizes.h"

#include "core/tensors/describe.h"
#include "core/tensors/shards.h"
#include "program.h"

optim_config config_for(struct format format, struct setting setting, bool amsgrad) {
    optim_config config = OPTIM_ADAMW_DEFAULTS;
    config.amsgrad = amsgrad;
    config.master_format = format.master;
    config.moment1_format = format.moment1;
    config.moment2_format = format.moment2;
    config.grad_sum_format = format.grad_sum;
    config.beta1 = setting.beta1;
    config.offload = setting.offload;
    config.ema_decay = setting.ema ? 0.999 : 0;
    return config;
}

static optim_dtype first_of(optim_dtype wanted, optim_dtype otherwise) {
    return wanted ? wanted : otherwise ? otherwise : OPTIM_F32;
}

/* A complex tensor keeps its dtype and full state, as it does in the drop-in. */
optim_tensor tensor_for(const struct parameter *parameter, struct format format) {
    optim_tensor tensor = {OPTIM_TENSOR_INIT, .count = parameter->count,
                           .dtype = first_of(format.dtype, parameter->dtype)};
    if (parameter->is_complex) {
        tensor.dtype = parameter->dtype;
        tensor.moment1_format = tensor.moment2_format = OPTIM_FORMAT_FULL;
        if (format.grad_sum == OPTIM_FORMAT_8BIT)
            tensor.grad_sum_format = OPTIM_FORMAT_FULL;
    }
    return tensor;
}

static int64_t frozen_bytes(const struct parameter *parameter, struct format format,
                            struct setting setting) {
    if (parameter->packed_bytes)
        return parameter->packed_bytes;
    format.dtype =
        first_of(setting.frozen_dtype, parameter->dtype ? parameter->dtype : format.dtype);
    return parameter->count * dtype_bytes((int)tensor_for(parameter, format).dtype);
}

struct gradients {
    int64_t all, largest, second;
};

static void add_gradient(struct gradients *gradients, int64_t bytes) {
    gradients->all += bytes;
    if (bytes > gradients->second)
        gradients->second = bytes < gradients->largest ? bytes : gradients->largest;
    if (bytes > gradients->largest)
        gradients->largest = bytes;
}

/* The most that exist at once. Stepping in backward has up to two batches, each of which ends with
 * the gradient that takes it past the drop-in's default gathered_bytes. */
static int64_t peak_of(struct gradients gradients, struct format format, struct setting setting) {
    const int64_t gathered = (setting.offload ? INT64_C(64) : INT64_C(16)) << 20;
    const int64_t batches = 2 * gathered + gradients.largest + gradients.second;
    if (format.grad_sum)
        return gradients.largest;
    return setting.in_backward && batches < gradients.all ? batches : gradients.all;
}

/* It describes and cuts each tensor with the code that optim_add runs, so the two cannot differ. */
struct sizes predict(const struct model *model, struct format format, struct setting setting,
                     bool amsgrad) {
    static const struct process_group_ops never_called;
    const optim_config config = config_for(format, setting, amsgrad);
    struct process_group ranks = {.ops = &never_called, .size = setting.ranks};
    struct sizes sizes = {{0}};
    struct gradients gradients = {0};
    int64_t *of = sizes.of;
    for (int64_t i = 0; i < model->tensor_count; i++) {
        if (!model->tensors[i].is_trained) {
            of[WEIGHT_BYTES] += frozen_bytes(&model->tensors[i], format, setting);
            continue;
        }
        const optim_tensor given = tensor_for(&model->tensors[i], format);
        const int64_t bytes = given.count * dtype_bytes((int)given.dtype);
        of[WEIGHT_BYTES] += bytes;
        add_gradient(&gradients, bytes);
        struct host_tensor host = {.global = {.count = given.count}, .owns_state = true};
        struct device_tensor tensor;
        require(check_description(&given, &config, &tensor));
        if (setting.ranks > 1) {
            require(keep_own_shard(&ranks, &tensor, &host));
            ranks.first_longer = first_longer_after(&ranks, &tensor, &host);
        }
        const optim_layout layout = layout_report_of(&tensor);
        of[MASTER_BYTES] += layout.master_bytes;
        of[MOMENT1_BYTES] += layout.moment1_bytes;
        of[MOMENT2_BYTES] += layout.moment2_bytes;
        of[MAXIMUM_BYTES] += layout.moment2_max_bytes;
        of[EMA_BYTES] += layout.ema_bytes;
        of[GRAD_SUM_BYTES] += layout.grad_sum_bytes;
    }
    for (int kind = MASTER_BYTES; kind < STATE_BYTES; kind++)
        of[STATE_BYTES] += of[kind];
    of[GRADIENT_BYTES] = peak_of(gradients, format, setting);
    of[TOTAL_BYTES] = of[WEIGHT_BYTES] + of[GRADIENT_BYTES] + of[STATE_BYTES];
    of[PINNED_BYTES] = setting.offload ? of[STATE_BYTES] : 0;
    of[DEVICE_BYTES] = of[TOTAL_BYTES] - of[PINNED_BYTES];
    return sizes;
}
