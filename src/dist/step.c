/* The sharded step. */
#include "core/step/step.h"
#include "base/error.h"
#include "core/step/options.h"
#include "core/step/work.h"
#include "dist/dense/lanes.h"
#include "dist/dense/pipeline.h"
#include "dist/sparse/rows.h"

/* A call that measures keeps this rank's shard of the gradients, to spare a second reduction. */
static optim_status reserve_grad_shards(struct sharder *sharder, bool measures) {
    optim_optimizer *opt = sharder->opt;
    TRY(follow_slots(opt, &sharder->grad_shards));
    if (measures)
        return reserve_dense_averages(opt, &sharder->grad_shards);
    if (!needs_measurement(&work_of(opt)->settings) && !sharder->measures_apart &&
        !view_of(opt)->in_graph)
        release_dense_averages(opt, &sharder->grad_shards);
    return OPTIM_OK;
}

/* All that this rank can do before it meets the others. */
static optim_status get_ready(struct sharder *sharder, bool measures, bool may_reuse) {
    TRY(reserve_buckets(sharder));
    TRY(reserve_grad_shards(sharder, measures));
    sharder->reuses = may_reuse && holds_averages(sharder->opt, &sharder->grad_shards);
    sharder->must_wait = false;
    open_bucket_work(&sharder->list, sharder->opt, &sharder->verdict->skip_reasons);
    return sharder->rows->get_ready(sharder);
}

/* The CPU fails on values that a GPU would skip for, which it must not do with buckets in flight.
 * Measuring nothing checks the loss scale, and updating nothing names the bad group. */

static optim_status check_loss_scale(struct sharder *sharder) {
    return gpu_of(sharder) ? OPTIM_OK
                           : measure_bucket(&sharder->list, sharder->opt, &(optim_measurement){0});
}

static optim_status check_device_values(struct sharder *sharder) {
    const struct backend_view *view = view_of(sharder->opt);
    if (gpu_of(sharder) || find_bad_group(view->configs, checked_groups(view)) < 0)
        return OPTIM_OK;
    return apply_bucket(&sharder->list, sharder->opt, NULL);
}

/* The last point at which a call can fail on all ranks with nothing changed. */
static optim_status meet_ranks(struct sharder *sharder, const struct call *call, optim_status own) {
    TRY(check_consistency(ranks_of(sharder->opt), call, own));
    forget_averages(sharder->opt, &sharder->grad_shards);
    if (sharder->reuses || work_of(sharder->opt)->sparse_count == 0)
        return OPTIM_OK;
    return sharder->rows->reserve(sharder);
}

/* What travels before the buckets: the weights of new tensors, and sparse gradients. */
static optim_status exchange_tables(struct sharder *sharder) {
    TRY(sync_tensors(sharder, NEW_WEIGHTS));
    FOR_EACH_TABLE (sharder->opt, table)
        TRY(sharder->reuses ? OPTIM_OK : sharder->rows->average(sharder, table));
    return OPTIM_OK;
}

/* Every rank adds up the same measurements in the same order, and so decides the same. */
static optim_status measure(struct sharder *sharder, bool add, optim_measurement *measurement) {
    const int32_t ranks = sharder->comm.size;
    optim_measurement *each = sharder->measurements, *own = &each[sharder->comm.rank];
    add_copy(&sharder->copies,
             (struct copy){(char *)&each[ranks], add ? (char *)measurement : NULL, sizeof *each});
    add_copy(&sharder->copies,
             (struct copy){(char *)own, (char *)&sharder->verdict->found, sizeof *own});
    TRY(flush_copies(&sharder->copies));
    TRY(run_buckets(sharder,
                    (struct stages){.reduces = true, .uses_grad_shards = true, .sum = own}));
    FOR_EACH_TABLE (sharder->opt, table) {
        list_rows(&sharder->list, sharder->opt, sharder->rows->averaged(sharder, table));
        TRY(measure_bucket(&sharder->list, sharder->opt, own));
    }
    TRY(all_gather(&sharder->comm, (struct partition){each, NULL, sizeof *each}));

    const struct segment fields = {.averages = (char *)measurement,
                                   .own = (char *)&each[ranks],
                                   .others = (char *)each,
                                   .count = sizeof *each / sizeof(double),
                                   .dtype = OPTIM_F64};
    return average_segments(
        sharder, &fields, 1,
        (struct addends){.stride = sizeof *each, .count = ranks + 1, .own = ranks, .divisor = 1});
}

/* Decides, and counts the step of the tensors that no bucket will bring to this rank. */
static optim_status apply_empty_shards(struct sharder *sharder,
                                       const optim_measurement *measurement) {
    const struct work_list *work = work_of(sharder->opt);
    struct bucket_work *list = &sharder->list;
    int32_t next = 0;
    do {
        clear_bucket_work(list);
        for (; next < work->count && list->work.count < BUCKET_TENSORS; next++)
            if (work->slices[next].count == 0)
                TRY(append_slice(&list->work, work->slices[next]));
        TRY(apply_bucket(list, sharder->opt, measurement));
    } while (next < work->count);
    return OPTIM_OK;
}

static optim_status update(struct sharder *sharder, const optim_measurement *measurement,
                           bool is_reduced) {
    optim_report report = {0};
    TRY(apply_empty_shards(sharder, measurement));
    /* A GPU's host does not learn of a skip, and exchanges the weights as they are. */
    if (!gpu_of(sharder))
        TRY(get_report(sharder->opt, &report));
    if (report.skipped)
        return OPTIM_OK;
    TRY(run_buckets(sharder, (struct stages){.reduces = !is_reduced,
                                             .uses_grad_shards = is_reduced,
                                             .updates = true,
                                             .measurement = measurement}));
    FOR_EACH_TABLE (sharder->opt, table) {
        list_rows(&sharder->list, sharder->opt, sharder->rows->averaged(sharder, table));
        TRY(apply_bucket(&sharder->list, sharder->opt, measurement));
        TRY(is_lazy(table_of(sharder, table)) ? sharder->rows->gather_updated(sharder, table)
                                              : gather_tensor(sharder, table->slot));
    }
    return OPTIM_OK;
}

static void zero_gradient(struct sharder *sharder, int32_t slot, void *memory, int64_t count) {
    const int width = element_bytes(tensor_at(sharder->opt, slot)->layout, GRAD);
    add_copy(&sharder->copies, (struct copy){memory, NULL, (size_t)(count * width)});
}

static optim_status zero_gradients(struct sharder *sharder) {
    const optim_optimizer *opt = sharder->opt;
    for (int32_t i = 0; i < work_of(opt)->count; i++) {
        const int32_t slot = work_of(opt)->slices[i].slot;
        const struct host_tensor *host = host_tensor_at(opt, slot);
        zero_gradient(sharder, slot, host->gradient.dense, host->global.count);
    }
    FOR_EACH_TABLE (opt, table)
        zero_gradient(sharder, table->slot, table->values,
                      table->count * table_of(sharder, table)->row_width);
    return flush_copies(&sharder->copies);
}

optim_status prepare_sharded(struct sharder *sharder, optim_status own) {
    const struct call call = {.kind = PREPARING, .id_count = OPTIM_ALL_TENSORS};
    if (own == OPTIM_OK)
        own = get_ready(sharder, needs_measurement(&work_of(sharder->opt)->settings), false);
    TRY(check_consistency(ranks_of(sharder->opt), &call, own));
    return sync_tensors(sharder, NEW_WEIGHTS);
}

optim_status measure_sharded(struct sharder *sharder, const struct call *call, bool add,
                             optim_measurement *measurement, optim_status own) {
    if (own == OPTIM_OK) {
        sharder->measures_apart = true;
        own = get_ready(sharder, true, false);
    }
    TRY(meet_ranks(sharder, call, own == OPTIM_OK ? check_loss_scale(sharder) : own));
    TRY(abort_on_error(&sharder->comm, exchange_tables(sharder)));
    TRY(abort_on_error(&sharder->comm, measure(sharder, add, measurement)));
    note_averages(sharder->opt, &sharder->grad_shards);
    return OPTIM_OK;
}

/* Only the device or the transport can fail here. */
static optim_status exchange_and_update(struct sharder *sharder, const optim_measurement *given,
                                        optim_measurement *measured) {
    TRY(exchange_tables(sharder));
    if (measured)
        TRY(measure(sharder, false, measured));
    TRY(update(sharder, measured ? measured : given, measured || sharder->reuses));
    return step_options_of(sharder->opt)->zero_grad ? zero_gradients(sharder) : OPTIM_OK;
}

optim_status update_sharded(struct sharder *sharder, const struct call *call,
                            optim_measurement *measured, optim_status own) {
    if (own == OPTIM_OK)
        own = get_ready(sharder, measured != NULL, call->given != NULL);
    if (own == OPTIM_OK)
        own = check_loss_scale(sharder);
    TRY(meet_ranks(sharder, call, own == OPTIM_OK ? check_device_values(sharder) : own));
    return abort_on_error(&sharder->comm, exchange_and_update(sharder, call->given, measured));
}
