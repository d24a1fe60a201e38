#include "dist/step.h"

#include "base/error.h"
#include "core/step.h"
#include "core/step_options.h"
#include "core/work.h"
#include "dist/pipeline.h"
#include "dist/rows.h"

/* A whole step that must measure keeps its averages, to spare a second reduction. */
static bool keeps_shard(const struct plan *plan, const struct call *call) {
    return (call->kind == STEPPING || call->kind == PREPARING) &&
           needs_measurement(&plan_work(plan)->settings);
}

static optim_status get_ready(struct sharder *sharder, const struct call *call) {
    struct plan *plan = sharder->plan;
    TRY(reserve_buckets(sharder));
    if (keeps_shard(plan, call))
        TRY(reserve_grad_shard(sharder));
    else if (!needs_measurement(&plan_work(plan)->settings))
        heap_release(plan_heap(plan), ON_DEVICE, &sharder->grad_shard);
    if (call->kind == PREPARING)
        return OPTIM_OK;

    /* Measuring nothing checks the loss scale, which must not fail with buckets in flight. */
    open_list(&sharder->list, plan, &sharder->skip);
    TRY(measure_list(&sharder->list, plan, &(optim_measurement){0}));
    return reserve_tables(sharder);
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
    const struct device *device = plan_device(sharder->plan);
    optim_measurement total;
    each[ranks] = (optim_measurement){0};
    if (call->add)
        TRY(device_copy(device, &each[ranks], call->measured, sizeof total));
    for (int32_t i = 0; i <= ranks; i++)
        sharder->addends[i] = (const char *)&each[i];
    average(sharder->plan, (struct averages){.values = (char *)&total,
                                             .grads = sharder->addends,
                                             .starts = starts,
                                             .count = 1,
                                             .width = sizeof *each / sizeof(double),
                                             .dtype = OPTIM_F64,
                                             .divisor = 1});
    return device_copy(device, call->measured, &total, sizeof total);
}

/* Decides, and counts the step of the tensors that no bucket will bring to this rank. */
static optim_status apply_empty_shards(struct sharder *sharder,
                                       const optim_measurement *measurement) {
    const struct work_list *work = plan_work(sharder->plan);
    struct short_list *list = &sharder->list;
    int32_t next = 0;
    do {
        empty_list(list);
        for (; next < work->count && list->work.count < BUCKET_TENSORS; next++)
            if (work->slices[next].count == 0)
                TRY(append_slice(&list->work, work->slices[next]));
        TRY(apply_list(list, sharder->plan, measurement));
    } while (next < work->count);
    return OPTIM_OK;
}

static optim_status update(struct sharder *sharder, const optim_measurement *measurement,
                           bool kept) {
    optim_report report;
    TRY(apply_empty_shards(sharder, measurement));
    TRY(plan_get_report(sharder->plan, &report));
    if (report.skipped)
        return OPTIM_OK;
    TRY(run_buckets(sharder, (struct stages){.reduces = !kept,
                                             .uses_shard = kept,
                                             .updates = true,
                                             .measurement = measurement}));
    return update_rows(sharder, measurement);
}

static optim_status zero_gradient(const struct plan *plan, int32_t slot, void *memory,
                                  int64_t count) {
    const struct device *device = plan_device(plan);
    const size_t bytes = (size_t)(count * element_bytes(plan_tensor(plan, slot)->layout, GRAD));
    return device_zero(device, memory, bytes);
}

static optim_status zero_gradients(const struct plan *plan) {
    for (int32_t i = 0; i < plan_work(plan)->count; i++) {
        const int32_t slot = plan_work(plan)->slices[i].slot;
        const struct host_tensor *host = plan_host_tensor(plan, slot);
        TRY(zero_gradient(plan, slot, host->gradient.dense, host->global.count));
    }
    for (int32_t i = 0; i < plan_work(plan)->sparse_count; i++) {
        const struct sparse_item *item = &plan_work(plan)->sparse[i];
        TRY(zero_gradient(plan, item->slot, item->values,
                          item->count * plan_tensor(plan, item->slot)->row_width));
    }
    return OPTIM_OK;
}

optim_status run_together(struct sharder *sharder, const struct call *call, optim_status own) {
    struct plan *plan = sharder->plan;
    const bool keeps = keeps_shard(plan, call);
    TRY(check_consistency(plan_ranks(plan), call,
                          own == OPTIM_OK ? get_ready(sharder, call) : own));
    if (call->kind == PREPARING)
        return sync_weights(plan_ranks(plan), NEW_WEIGHTS);
    TRY(reserve_rows(sharder));

    TRY(sync_weights(plan_ranks(plan), NEW_WEIGHTS));
    TRY(average_rows(sharder));
    if (call->measured)
        TRY(measure(sharder, call, keeps));
    if (!updates(call))
        return OPTIM_OK;
    TRY(update(sharder, measurement_for(call), keeps));
    return step_options_of(plan)->zero_grad ? zero_gradients(plan) : OPTIM_OK;
}
