/* The calls on the caller's own buffers. */
#include "api/arguments.h"
#include "core/context.h"
#include "core/step/options.h"
#include "core/step/step.h"

static optim_status load_list(optim_optimizer *opt, const optim_config *configs,
                              int32_t config_count, const optim_tensor *tensors,
                              int64_t tensor_count) {
    TRY(check_arrays(configs, config_count, tensors, tensor_count));
    TRY(begin_list(opt, config_count, tensor_count));
    for (int32_t group = 0; group < config_count; group++) {
        TRY(check_config_size(&configs[group], group));
        TRY(load_config(opt, group, &configs[group]));
    }
    for (int32_t id = 0; id < tensor_count; id++) {
        TRY(check_tensor_size(&tensors[id], id));
        TRY(with_tensor_context(load_tensor(opt, id, &tensors[id]), id, tensors[id].name));
    }
    return OPTIM_OK;
}

optim_status optim_adam_fused(optim_context *context, const optim_config *configs,
                              int32_t config_count, const optim_tensor *tensors,
                              int64_t tensor_count, const optim_step_options *options,
                              optim_report *report) {
    REQUIRE(context);
    optim_optimizer *opt = context_kernel_optimizer(context);
    TRY(CHECK_OPTIONAL_SIZE(optim_report, report));
    TRY(load_list(opt, configs, config_count, tensors, tensor_count));
    TRY(optim_set_step_options(opt, options));
    TRY(take_step(opt));
    return report ? optim_get_report(opt, report) : OPTIM_OK;
}

optim_status optim_adam_multi(optim_context *context, const optim_config *configs,
                              int32_t config_count, const optim_tensor *tensors,
                              int64_t tensor_count) {
    return optim_adam_fused(context, configs, config_count, tensors, tensor_count, NULL, NULL);
}

optim_status optim_adam_dense(optim_context *context, const optim_config *config,
                              const optim_tensor *tensor) {
    REQUIRE(config);
    REQUIRE(tensor);
    return optim_adam_multi(context, config, 1, tensor, 1);
}

optim_status optim_adam_sparse(optim_context *context, const optim_config *config,
                               const optim_tensor *tensor, const optim_rows *rows) {
    TRY(CHECK_SIZE(optim_tensor, tensor));
    REQUIRE(rows);
    optim_tensor with_rows = *tensor;
    with_rows.rows = rows;
    return optim_adam_dense(context, config, &with_rows);
}
