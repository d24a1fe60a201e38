#include "dist/step.h"

#include "base/error.h"
#include "core/step/options.h"
#include "core/step/step.h"
#include "core/step/work.h"
#include "dist/dense/averages.h"
#include "dist/dense/pipeline.h"
#include "dist/dense/weights.h"
#include "dist/sparse/rows.h"

/* Whatever measures keeps its averages, to spare a second reduction. */
static optim_status reserve_averages(struct sharder *sharder, const struct call *call) {
    optim_optimizer *opt = sharder->opt;
    const bool is_needed = needs_measurement(&work_of(opt)->settings);
    TRY(follow_slots(opt, &sharder->grad_shards));
    sharder->measures_apart |= call->kind == MEASURING;
    if (call->measured || (call->kind == PREPARING && is_needed))
        return reserve_dense_averages(opt, &sharder->grad_shards);
    if (!is_needed && !sharder->measures_apart && !view_of(opt)->in_graph)
        release_dense_averages(opt, &sharder->grad_shards);
    return OPTIM_OK;
}

/* The CPU fails on values that a GPU would skip for, which it must not do with buckets in flight.
 * Measuring nothing checks the loss scale, and updating nothing names the bad group. */
static optim_status check_values(struct sharder *sharder, const struct call *call) {
    optim_optimizer *opt = sharder->opt;
    const struct backend_view *view = view_of(opt);
    TRY(measure_list(&sharder->list, opt, &(optim_measurement){0}));
    if (updates(call) && find_bad_group(view->configs, checked_groups(view)) >= 0)
        return apply_list(&sharder->list, opt, NULL);
    return OPTIM_OK;
}

static optim_status get_ready(struct sharder *sharder, const struct call *call) {
    TRY(reserve_buckets(sharder));
    TRY(reserve_averages(sharder, call));
    sharder->reuses = call->given && holds_averages(sharder->opt, &sharder->grad_shards);
    sharder->must_wait = false;
    TRY(sharder->rows->get_ready(sharder));
    open_list(&sharder->list, sharder->opt, &sharder->verdict->skip_reasons);
    return gpu_of(sharder) || call->kind == PREPARING ? OPTIM_OK : check_values(sharder, call);
}

/* Every rank adds up the same measurements in the same order, and so decides the same. */
static optim_status measure(struct sharder *sharder, const struct call *call) {
    const int32_t ranks = sharder->comm.size;
    optim_measurement *each = sharder->measurements, *own = &each[sharder->comm.rank];
    add_copy(&sharder->copies,
             (struct copy){(char *)&each[ranks], call->add ? (char *)call->measured : NULL,
                           sizeof *each});
    add_copy(&sharder->copies,
             (struct copy){(char *)own, (char *)&sharder->verdict->found, sizeof *own});
    TRY(flush_copies(&sharder->copies));
    TRY(run_buckets(sharder,
                    (struct stages){.reduces = true, .uses_grad_shards = true, .sum = own}));
    FOR_EACH_TABLE (sharder->opt, table) {
        list_rows(&sharder->list, sharder->opt, sharder->rows->averaged(sharder, table));
        TRY(measure_list(&sharder->list, sharder->opt, own));
    }
    TRY(all_gather(&sharder->comm, (struct partition){each, NULL, sizeof *each}));

    const struct segment fields = {.averages = (char *)call->measured,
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
    struct short_list *list = &sharder->list;
    int32_t next = 0;
    do {
        empty_list(list);
        for (; next < work->count && list->work.count < BUCKET_TENSORS; next++)
            if (work->slices[next].count == 0)
                TRY(append_slice(&list->work, work->slices[next]));
        TRY(apply_list(list, sharder->opt, measurement));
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
        TRY(apply_list(&sharder->list, sharder->opt, measurement));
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

/* Only the device or the transport can fail here. */
static optim_status exchange_and_work(struct sharder *sharder, const struct call *call) {
    optim_optimizer *opt = sharder->opt;
    TRY(sync_tensors(sharder, NEW_WEIGHTS));
    FOR_EACH_TABLE (opt, table)
        TRY(sharder->reuses ? OPTIM_OK : sharder->rows->average(sharder, table));
    if (call->measured)
        TRY(measure(sharder, call));
    if (!updates(call)) {
        note_averages(opt, &sharder->grad_shards);
        return OPTIM_OK;
    }
    TRY(update(sharder, measurement_for(call), call->measured || sharder->reuses));
    return step_options_of(opt)->zero_grad ? zero_gradients(sharder) : OPTIM_OK;
}

optim_status run_together(struct sharder *sharder, const struct call *call, optim_status own) {
    optim_optimizer *opt = sharder->opt;
    TRY(check_consistency(ranks_of(opt), call, own == OPTIM_OK ? get_ready(sharder, call) : own));
    if (call->kind == PREPARING)
        return sync_tensors(sharder, NEW_WEIGHTS);
    forget_averages(opt, &sharder->grad_shards);
    if (!sharder->reuses && work_of(opt)->sparse_count > 0)
        TRY(sharder->rows->reserve(sharder));
    return abort_on_error(&sharder->comm, exchange_and_work(sharder, call));
}
