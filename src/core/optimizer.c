#include "core/optimizer.h"

#include "core/context.h"
#include "core/plan_private.h"
#include "core/tensors/tensors.h"

static optim_status create_empty(optim_context *context, struct plan **made) {
    if (context)
        context_hold(context);
    else
        TRY(context_create(&(optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT}, &context));

    struct plan plan;
    struct allocation allocation;
    plan_init(&plan, context_device(context));
    plan.context = context;
    const optim_status status = heap_allocate(&plan.engine.heap, ON_HOST, sizeof plan, &allocation);
    if (status != OPTIM_OK) {
        context_let_go(context);
        return status;
    }
    *made = allocation.memory;
    **made = plan;
    return OPTIM_OK;
}

optim_status optimizer_create(optim_context *context, int64_t groups, int64_t tensors,
                              struct plan **plan) {
    struct plan *made = NULL;
    TRY(create_empty(context, &made));
    optim_status status = plan_reserve_configs(made, groups);
    if (status == OPTIM_OK)
        status = plan_reserve_tensors(made, tensors);
    if (status == OPTIM_OK)
        *plan = made;
    else
        optimizer_discard(made);
    return status;
}

optim_status optimizer_discard(struct plan *plan) {
    optim_context *context = plan->context;
    const optim_status left =
        is_sharded(&plan->ranks) ? plan->ranks.ops->destroy(plan->ranks.sharder) : OPTIM_OK;
    release_tensors(plan);
    plan_release(plan);
    struct heap heap = plan->engine.heap;
    heap_release(&heap, ON_HOST, &(struct allocation){plan, sizeof *plan});
    const optim_status let_go = context_let_go(context);
    TRY(left);
    return heap.trouble != OPTIM_OK ? heap.trouble : let_go;
}

optim_status optimizer_destroy(struct plan *plan) {
    /* A broken device must not keep the optimizer alive. */
    const optim_status allowed = plan_check_no_graph(plan, "destroy the optimizer");
    if (allowed == OPTIM_ERROR_IN_GRAPH)
        return allowed;
    const optim_status released = optimizer_discard(plan);
    return allowed != OPTIM_OK ? allowed : released;
}

void optimizer_join(struct plan *plan, struct process_group ranks) {
    plan->ranks = ranks;
}

optim_status optimizer_release_graphs(struct plan *plan) {
    if (!plan->engine.in_graph)
        return OPTIM_OK;
    TRY(plan_allow_tuning(plan, "release graphs"));
    /* A replay may still be queued, and the next capture will write over its work list. */
    TRY(plan->engine.device->memory->wait(plan->engine.device));
    plan->engine.in_graph = false;
    return OPTIM_OK;
}

optim_context *optimizer_context(const struct plan *plan) {
    return plan->context;
}

optim_memory optimizer_memory(const struct plan *plan) {
    const int64_t *held = plan->engine.heap.bytes;
    optim_memory sum = {OPTIM_MEMORY_INIT, .total = held[ON_HOST] + held[ON_DEVICE] + held[PINNED],
                        .offloaded = held[PINNED], .staging = (int64_t)plan->engine.staging.bytes};
    sum.on_gpu = is_host(plan->engine.device) ? 0 : held[ON_DEVICE];
    if (is_sharded(&plan->ranks))
        sum.grad_shard = (int64_t)plan->ranks.ops->grad_shard_bytes(plan->ranks.sharder);
    sum.overhead = sum.total - sum.grad_shard;
    FOR_EACH_STATE (kind) {
        int64_t *bytes = (int64_t *)((char *)&sum + kind->in_memory);
        *bytes = plan->totals.owned_bytes[row_of(kind)];
        sum.overhead -= *bytes;
    }
    return sum;
}
