#include "dist/step.h"

#include "base/error.h"
#include "dist/pipeline.h"
#include "dist/rows.h"
#include "fused/coefficients.h"

/* A whole step that must measure keeps its averages, to spare a second reduction. */
static bool keeps_shard(const struct plan *plan, const struct call *call) {
    return (call->kind == STEPPING || call->kind == PREPARING) &&
           needs_measurement(&plan->engine.settings);
}

static optim_status get_ready(struct sharder *sharder, const struct call *call) {
    struct plan *plan = sharder->plan;
    TRY(reserve_buckets(sharder));
    if (keeps_shard(plan, call))
        TRY(reserve_grad_shard(plan));
    else if (!needs_measurement(&plan->engine.settings))
        heap_release(&plan->engine.heap, ON_DEVICE, &plan->ranks.grad_shard);
    if (call->kind == PREPARING)
        return OPTIM_OK;

    /* Measuring nothing checks the loss scale, which must not fail with buckets in flight. */
    open_view(&sharder->view, plan, &sharder->skip);
    TRY(measure_view(&sharder->view, &(optim_measurement){0}));
    return sort_own_rows(sharder);
}

/* Every rank adds up the same measurements in the same order, and so decides the same. */
static optim_status measure(struct sharder *sharder, const struct call *call, bool keeps) {
    const int32_t ranks = sharder->comm.size;
    optim_measurement *each = sharder->measurements, *own = &each[sharder->comm.rank];
    *own = (optim_measurement){0};
    TRY(run_buckets(sharder, (struct stages){.reduces = true, .uses_shard = keeps, .sum = own}));
    TRY(measure_rows(sharder, own));
    TRY(all_gather(&sharder->comm, (struct partition){each, NULL, sizeof *each}));

    const int64_t starts[] = {0, ranks + 1};
    each[ranks] = call->add ? *call->measured : (optim_measurement){0};
    for (int32_t i = 0; i <= ranks; i++)
        sharder->addends[i] = (const char *)&each[i];
    average(sharder->plan, (struct averages){.values = (char *)call->measured,
                                             .grads = sharder->addends,
                                             .starts = starts,
                                             .count = 1,
                                             .width = sizeof *each / sizeof(double),
                                             .dtype = OPTIM_F64,
                                             .divisor = 1});
    return OPTIM_OK;
}

static optim_status update(struct sharder *sharder, const optim_measurement *measurement,
                           bool kept) {
    const struct plan *plan = sharder->plan;
    /* With no tensors, this only decides. */
    empty_view(&sharder->view, NULL);
    TRY(apply_view(&sharder->view, measurement));
    if (control_of(&plan->engine)->decision.skip_reasons)
        return OPTIM_OK;
    TRY(run_buckets(sharder, (struct stages){.reduces = !kept,
                                             .uses_shard = kept,
                                             .updates = true,
                                             .measurement = measurement}));
    for (int32_t i = 0; i < plan->work.count; i++) {
        int64_t *step = plan->engine.tensors[plan->work.items[i].id].step;
        *step = next_step(*step);
    }
    return update_rows(sharder, measurement);
}

static optim_status zero_gradient(const struct plan *plan, int32_t id, void *memory,
                                  int64_t count) {
    const struct device *device = plan->engine.device;
    const size_t bytes = (size_t)(count * element_bytes(plan->engine.tensors[id].layout, GRAD));
    return bytes ? device->memory->zero(device, memory, bytes) : OPTIM_OK;
}

static optim_status zero_gradients(const struct plan *plan) {
    for (int32_t i = 0; i < plan->work.count; i++) {
        const struct work_item *item = &plan->work.items[i];
        TRY(zero_gradient(plan, item->id, item->grad, plan->host_tensors[item->id].global.count));
    }
    for (int32_t i = 0; i < plan->work.sparse_count; i++) {
        const struct sparse_item *item = &plan->work.sparse[i];
        TRY(zero_gradient(plan, item->id, item->values,
                          item->count * plan->engine.tensors[item->id].row_width));
    }
    return OPTIM_OK;
}

optim_status run_together(struct plan *plan, const struct call *call, optim_status own) {
    struct sharder *sharder = plan->ranks.sharder;
    const bool keeps = keeps_shard(plan, call);
    TRY(check_consistency(plan, call, own == OPTIM_OK ? get_ready(sharder, call) : own));
    if (call->kind == PREPARING)
        return sync_weights(plan, NEW_WEIGHTS);
    TRY(reserve_rows(sharder));

    TRY(sync_weights(plan, NEW_WEIGHTS));
    TRY(average_rows(sharder));
    if (call->measured)
        TRY(measure(sharder, call, keeps));
    if (!updates(call))
        return OPTIM_OK;
    TRY(update(sharder, measurement_for(call), keeps));
    return plan->options.zero_grad ? zero_gradients(plan) : OPTIM_OK;
}
