/* The life of an optimizer. */
#include "core/optimizer.h"

#include "base/check.h"
#include "core/context.h"
#include "core/work.h"

static optim_status create_empty(optim_context *context, optim_optimizer **optimizer) {
    if (context)
        atomic_fetch_add(&context->holders, 1);
    else
        TRY(optim_context_create(NULL, &context));

    struct plan plan;
    struct allocation allocation;
    plan_init(&plan, &context->device);
    const optim_status status =
        heap_allocate(&plan.engine.heap, ON_HOST, sizeof(optim_optimizer), &allocation);
    if (status != OPTIM_OK) {
        context_let_go(context);
        return status;
    }
    *optimizer = allocation.memory;
    **optimizer = (optim_optimizer){.context = context, .plan = plan};
    return OPTIM_OK;
}

static optim_status dismantle(optim_optimizer *optimizer) {
    struct plan *plan = &optimizer->plan;
    optim_context *context = optimizer->context;
    const optim_status left = plan->ranks.ops ? plan->ranks.ops->leave(plan) : OPTIM_OK;
    for (int32_t id = 0; id < plan->engine.tensor_count; id++)
        release_tensor(plan, id);
    heap_release(&plan->engine.heap, ON_HOST, &optimizer->names.storage);
    plan_release(plan);
    struct heap heap = plan->engine.heap;
    heap_release(&heap, ON_HOST, &(struct allocation){optimizer, sizeof *optimizer});
    const optim_status let_go = context_let_go(context);
    TRY(left);
    return heap.trouble != OPTIM_OK ? heap.trouble : let_go;
}

static optim_status fill(optim_optimizer *optimizer, const optim_config *configs,
                         int32_t config_count, const optim_tensor *tensors, int64_t tensor_count) {
    if (config_count > 0)
        REQUIRE(configs);
    if (tensor_count > 0)
        REQUIRE(tensors);
    TRY(plan_reserve_configs(&optimizer->plan, config_count));
    for (int32_t group = 0; group < config_count; group++)
        TRY(optim_add_group(optimizer, &configs[group], NULL));
    TRY(plan_reserve_tensors(&optimizer->plan, tensor_count));
    for (int64_t id = 0; id < tensor_count; id++)
        TRY(add_tensor(optimizer, &tensors[id], true));
    return list_all_work(&optimizer->plan);
}

optim_status optim_plan_create(optim_context *context, const optim_config *configs,
                               int32_t config_count, const optim_tensor *tensors,
                               int64_t tensor_count, optim_optimizer **plan) {
    optim_optimizer *made = NULL;
    REQUIRE(plan);
    TRY(create_empty(context, &made));
    const optim_status status = fill(made, configs, config_count, tensors, tensor_count);
    if (status == OPTIM_OK)
        *plan = made;
    else
        dismantle(made);
    return status;
}

optim_status optim_create(optim_context *context, const optim_config *config,
                          optim_optimizer **optimizer) {
    REQUIRE(config);
    REQUIRE(optimizer);
    return optim_plan_create(context, config, 1, NULL, 0, optimizer);
}

optim_status optim_destroy(optim_optimizer *optimizer) {
    if (!optimizer)
        return OPTIM_OK;
    /* A broken device must not keep the optimizer alive. */
    const optim_status allowed = plan_allow_reshaping(&optimizer->plan, "destroy the optimizer");
    if (allowed == OPTIM_ERROR_IN_GRAPH)
        return allowed;
    const optim_status released = dismantle(optimizer);
    return allowed != OPTIM_OK ? allowed : released;
}

optim_status optim_release_graphs(optim_optimizer *optimizer) {
    REQUIRE(optimizer);
    if (!optimizer->plan.engine.in_graph)
        return OPTIM_OK;
    TRY(plan_allow_tuning(&optimizer->plan, "release graphs"));
    /* A replay may still be queued, and the next capture will write over its work list. */
    const struct device *device = optimizer->plan.engine.device;
    TRY(device->memory->wait(device));
    optimizer->plan.engine.in_graph = false;
    return OPTIM_OK;
}

optim_context *optim_get_context(const optim_optimizer *optimizer) {
    return optimizer ? optimizer->context : NULL;
}
