#include "core/step/held.h"

#include <string.h>

#include "base/check.h"
#include "core/optimizer_private.h"
#include "core/step/work.h"
#include "fused/coefficients.h"

/* The work list depends on which sums have a pass. */
static void count_passes(optim_optimizer *opt, int32_t slot, int64_t passes) {
    opt->host_tensors[slot].passes = passes;
    opt->has_had_pass |= passes > 0;
    mark_stale(opt, STALE_WORK);
}

optim_status accumulate_gradients(optim_optimizer *opt, const int64_t *ids, int64_t id_count) {
    TRY(check_not_capturing(opt, "add to held gradients, whose passes a replay would not count"));
    TRY(update_tables(opt));
    if (id_count == OPTIM_ALL_TENSORS && opt->totals.grad_sums == 0)
        return FAIL(OPTIM_ERROR_NOT_FOUND, "no tensor has a grad_sum: set grad_sum_format");
    TRY(list_additions(opt, ids, id_count));
    if (opt->work.count == 0)
        return OPTIM_OK;
    TRY(opt->view.device->backend->accumulate(&opt->view, &opt->work));
    for (int32_t i = 0; i < opt->work.count; i++) {
        const int32_t slot = opt->work.slices[i].slot;
        count_passes(opt, slot, next_step(opt->host_tensors[slot].passes));
    }
    return OPTIM_OK;
}

optim_status get_pass_count(const optim_optimizer *opt, int32_t slot, int64_t *passes) {
    if (!holds_grad(&opt->view.tensors[slot]))
        return refuse_without_sum(opt, slot);
    *passes = opt->host_tensors[slot].passes;
    return OPTIM_OK;
}

static optim_status check_not_frozen(const struct host_tensor *host) {
    return host->frozen ? FAIL(OPTIM_ERROR_INVALID, "it is frozen, so its sum can have no pass")
                        : OPTIM_OK;
}

optim_status set_pass_count(optim_optimizer *opt, int32_t slot, int64_t passes) {
    if (!holds_grad(&opt->view.tensors[slot]))
        return refuse_without_sum(opt, slot);
    TRY(about_tensor(opt, slot, check_count("passes", passes, INT64_MAX)));
    if (passes > 0)
        TRY(about_tensor(opt, slot, check_not_frozen(&opt->host_tensors[slot])));
    count_passes(opt, slot, passes);
    return OPTIM_OK;
}

optim_status transfer_sum(optim_optimizer *opt, int32_t slot, const struct transfer *transfer) {
    const struct device_tensor *tensor = transfer->tensor;
    TRY(join_additions(opt));
    if (opt->host_tensors[slot].passes > 0 || transfer->count == 0)
        return transfer_values(transfer);
    if (transfer->direction == READ) {
        memset(transfer->values, 0,
               (size_t)(transfer->count * dtype_bytes(working_dtype(tensor->layout))));
        return OPTIM_OK;
    }
    TRY(check_not_frozen(&opt->host_tensors[slot]));
    TRY(start_state(transfer->device, tensor, kind_in(GRAD_SUM)));
    TRY(transfer_values(transfer));
    count_passes(opt, slot, 1);
    return OPTIM_OK;
}

optim_status check_sums(const optim_optimizer *opt, bool is_whole) {
    TRY(check_not_capturing(opt, "step held gradients, whose passes a replay would not count"));
    TRY(join_additions(opt));
    if (opt->has_had_pass || !is_whole)
        return OPTIM_OK;
    FOR_EACH_TENSOR (opt, slot) {
        const struct host_tensor *host = &opt->host_tensors[slot];
        if (holds_grad(&opt->view.tensors[slot]) && host->gradient.dense && !host->frozen)
            return about_tensor(opt, slot,
                                FAIL(OPTIM_ERROR_INVALID,
                                     "it has a grad_sum_format, but no gradient has ever been "
                                     "added to a sum: call optim_accumulate before the step"));
    }
    return OPTIM_OK;
}

void end_sums(optim_optimizer *opt) {
    for (int32_t i = 0; i < opt->work.count; i++)
        count_passes(opt, opt->work.slices[i].slot, 0);
}
