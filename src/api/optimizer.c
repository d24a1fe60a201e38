/* Making and destroying an optimizer, alone or sharded. */
#include "api/arguments.h"
#include "core/groups.h"
#include "core/lifecycle.h"
#include "core/step/work.h"
#include "core/tensors/tensors.h"
#include "dist/create.h"

static optim_status fill(optim_optimizer *opt, const optim_config *configs, int32_t config_count,
                         const optim_tensor *tensors, int64_t tensor_count) {
    for (int32_t group = 0; group < config_count; group++) {
        TRY(check_config_size(&configs[group], group));
        TRY(add_group(opt, &configs[group]));
    }
    for (int64_t id = 0; id < tensor_count; id++) {
        TRY(check_tensor_size(&tensors[id], id));
        TRY(add_tensor(opt, &tensors[id], true));
    }
    return list_all_work(opt);
}

optim_status optim_plan_create(optim_context *context, const optim_config *configs,
                               int32_t config_count, const optim_tensor *tensors,
                               int64_t tensor_count, optim_optimizer **plan) {
    optim_optimizer *made = NULL;
    REQUIRE(plan);
    TRY(check_arrays(configs, config_count, tensors, tensor_count));
    TRY(optimizer_create(context, config_count, tensor_count, &made));
    const optim_status status = fill(made, configs, config_count, tensors, tensor_count);
    if (status == OPTIM_OK)
        *plan = made;
    else
        optimizer_discard(made);
    return status;
}

optim_status optim_create(optim_context *context, const optim_config *config,
                          optim_optimizer **optimizer) {
    REQUIRE(config);
    REQUIRE(optimizer);
    return optim_plan_create(context, config, 1, NULL, 0, optimizer);
}

static optim_status take_arguments(const optim_shard_options *options, const optim_config *config,
                                   optim_optimizer **optimizer, struct sharding_request *request) {
    REQUIRE(optimizer);
    REQUIRE(config);
    TRY(CHECK_OPTIONAL_SIZE(optim_shard_options, options));
    if (options)
        request->options = *options;
    return check_config_size(config, 0);
}

optim_status optim_create_sharded(const optim_collectives *collectives,
                                  const optim_shard_options *options, optim_context *context,
                                  const optim_config *config, optim_optimizer **optimizer) {
    struct sharding_request request = {
        .collectives = collectives, .context = context, .config = config};
    TRY(CHECK_SIZE(optim_collectives, collectives));
    const optim_status own = take_arguments(options, config, optimizer, &request);
    return create_sharded(&request, own, optimizer);
}

optim_status optim_destroy(optim_optimizer *optimizer) {
    return optimizer ? optimizer_destroy(optimizer) : OPTIM_OK;
}

optim_status optim_release_graphs(optim_optimizer *optimizer) {
    REQUIRE(optimizer);
    return optimizer_release_graphs(optimizer);
}

optim_context *optim_get_context(const optim_optimizer *optimizer) {
    return optimizer ? optimizer_context(optimizer) : NULL;
}

optim_status optim_get_memory(const optim_optimizer *optimizer, optim_memory *memory) {
    REQUIRE(optimizer);
    TRY(CHECK_SIZE(optim_memory, memory));
    *memory = optimizer_memory(optimizer);
    return OPTIM_OK;
}
