#include "core/lifecycle.h"

#include "core/context.h"
#include "core/optimizer_private.h"
#include "core/tensors/tensors.h"

static optim_status create_empty(optim_context *context, optim_optimizer **made) {
    if (context)
        context_retain(context);
    else
        TRY(context_create(&(optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT}, &context));

    optim_optimizer opt;
    struct allocation allocation;
    optimizer_init(&opt, context_device(context));
    opt.context = context;
    const optim_status status = heap_allocate(&opt.view.heap, ON_HOST, sizeof opt, &allocation);
    if (status != OPTIM_OK) {
        context_release(context);
        return status;
    }
    *made = allocation.memory;
    **made = opt;
    return OPTIM_OK;
}

optim_status optimizer_create(optim_context *context, int64_t groups, int64_t tensors,
                              optim_optimizer **opt) {
    optim_optimizer *made = NULL;
    TRY(create_empty(context, &made));
    optim_status status = reserve_configs(made, groups);
    if (status == OPTIM_OK)
        status = reserve_tensors(made, tensors);
    if (status == OPTIM_OK)
        *opt = made;
    else
        optimizer_discard(made);
    return status;
}

optim_status optimizer_discard(optim_optimizer *opt) {
    optim_context *context = opt->context;
    const optim_status left =
        is_sharded(&opt->ranks) ? opt->ranks.ops->destroy(opt->ranks.sharder) : OPTIM_OK;
    release_tensors(opt);
    optimizer_release(opt);
    struct heap heap = opt->view.heap;
    heap_release(&heap, ON_HOST, &(struct allocation){opt, sizeof *opt});
    const optim_status released = context_release(context);
    TRY(left);
    return heap.trouble != OPTIM_OK ? heap.trouble : released;
}

optim_status optimizer_destroy(optim_optimizer *opt) {
    /* A broken device must not keep the optimizer alive. */
    const optim_status allowed = check_no_graph(opt, "destroy the optimizer");
    if (allowed == OPTIM_ERROR_IN_GRAPH)
        return allowed;
    const optim_status released = optimizer_discard(opt);
    return allowed != OPTIM_OK ? allowed : released;
}

void optimizer_join(optim_optimizer *opt, struct process_group ranks) {
    opt->ranks = ranks;
}

optim_status optimizer_release_graphs(optim_optimizer *opt) {
    if (!opt->view.in_graph)
        return OPTIM_OK;
    TRY(check_not_capturing(opt, "release graphs"));
    /* A replay may still be queued, and the next capture will write over its work list. */
    TRY(opt->view.device->memory->wait(opt->view.device));
    opt->view.in_graph = false;
    return OPTIM_OK;
}

optim_context *optimizer_context(const optim_optimizer *opt) {
    return opt->context;
}

optim_memory optimizer_memory(const optim_optimizer *opt) {
    const int64_t *held = opt->view.heap.bytes;
    optim_memory sum = {OPTIM_MEMORY_INIT, .total = held[ON_HOST] + held[ON_DEVICE] + held[PINNED],
                        .offloaded = held[PINNED], .staging = (int64_t)opt->view.staging.bytes};
    sum.on_gpu = is_host(opt->view.device) ? 0 : held[ON_DEVICE];
    if (is_sharded(&opt->ranks))
        sum.grad_shard = (int64_t)opt->ranks.ops->grad_shard_bytes(opt->ranks.sharder);
    sum.overhead = sum.total - sum.grad_shard;
    FOR_EACH_STATE (kind) {
        int64_t *bytes = (int64_t *)((char *)&sum + kind->in_memory);
        *bytes = opt->totals.owned_bytes[row_of(kind)];
        sum.overhead -= *bytes;
    }
    return sum;
}
