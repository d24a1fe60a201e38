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
        optim_config config;
        TRY(copy_config_in(configs, group, group, &config));
        TRY(add_group(opt, &config));
    }
    for (int64_t id = 0; id < tensor_count; id++) {
        struct tensor_copy copy;
        TRY(copy_tensor_in(tensors, id, id, &copy));
        TRY(add_tensor(opt, &copy.tensor, true));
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

static optim_status copy_request_in(const optim_shard_options *options, const optim_config *config,
                                    optim_optimizer **optimizer, struct sharding_request *request) {
    REQUIRE(optimizer);
    REQUIRE(config);
    TRY(COPY_OPTIONAL_IN(optim_shard_options, options, &request->options));
    return copy_config_in(config, 0, 0, &request->config);
}

optim_status optim_create_sharded(const optim_collectives *collectives,
                                  const optim_shard_options *options, optim_context *context,
                                  const optim_config *config, optim_optimizer **optimizer) {
    struct sharding_request request = {.context = context};
    optim_optimizer *made = NULL;
    TRY(COPY_IN(optim_collectives, collectives, &request.collectives));
    const optim_status own = copy_request_in(options, config, optimizer, &request);
    TRY(create_sharded(&request, own, &made));
    TRY(own);
    *optimizer = made;
    return OPTIM_OK;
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
    TRY(CHECK_SIZED(optim_memory, memory));
    const optim_memory ours = optimizer_memory(optimizer);
    COPY_OUT(optim_memory, &ours, memory);
    return OPTIM_OK;
}
