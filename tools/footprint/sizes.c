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
    config.beta1 = setting.beta1;
    config.offload = setting.offload;
    config.ema_decay = setting.ema ? 0.999 : 0;
    return config;
}

/* It describes and cuts each tensor with the code that optim_add runs, so the two cannot differ. */
struct sizes predict(const struct model *model, struct format format, struct setting setting,
                     bool amsgrad) {
    static const struct process_group_ops never_called;
    const optim_config config = config_for(format, setting, amsgrad);
    struct process_group ranks = {.ops = &never_called, .size = setting.ranks};
    struct sizes sizes = {{model->parameters * dtype_bytes((int)format.dtype)}};
    int64_t *of = sizes.of;
    for (int64_t i = 0; i < model->tensor_count; i++) {
        const optim_tensor given = {OPTIM_TENSOR_INIT, .count = model->counts[i],
                                    .dtype = format.dtype};
        struct host_tensor host = {.global = {.count = given.count}, .owns_state = true};
        struct device_tensor tensor;
        require(check_description(&given, &config, &tensor));
        require(keep_own_shard(&ranks, &tensor, &host));
        ranks.first_longer = first_longer_after(&ranks, &tensor, &host);
        const optim_layout layout = layout_report_of(&tensor);
        of[MASTER_BYTES] += layout.master_bytes;
        of[MOMENT1_BYTES] += layout.moment1_bytes;
        of[MOMENT2_BYTES] += layout.moment2_bytes;
        of[MAXIMUM_BYTES] += layout.moment2_max_bytes;
        of[EMA_BYTES] += layout.ema_bytes;
    }
    for (int kind = MASTER_BYTES; kind < STATE_BYTES; kind++)
        of[STATE_BYTES] += of[kind];
    of[GRADIENT_BYTES] = of[WEIGHT_BYTES];
    of[TOTAL_BYTES] = of[WEIGHT_BYTES] + of[GRADIENT_BYTES] + of[STATE_BYTES];
    of[PINNED_BYTES] = setting.offload ? of[STATE_BYTES] : 0;
    of[DEVICE_BYTES] = of[TOTAL_BYTES] - of[PINNED_BYTES];
    return sizes;
}
