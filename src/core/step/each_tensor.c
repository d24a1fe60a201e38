#include "core/step/each_tensor.h"

#include "base/check.h"
#include "core/optimizer_private.h"
#include "fused/fp_mode.h"

bool needs_each_norm(const optim_optimizer *opt) {
    return opt->view.clipping_groups > 0 || opt->keeps_norms;
}

static optim_status refuse_if_sharded(const optim_optimizer *opt, const char *asker) {
    if (!is_sharded(&opt->ranks))
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_UNSUPPORTED,
                "a sharded optimizer cannot measure each tensor, as %s; max_grad_norm works",
                asker);
}

/* It keeps the measurements, since a tensor may be added in the middle of a step. */
static optim_status grow_scratch(optim_optimizer *opt) {
    struct backend_view *view = &opt->view;
    struct allocation *scratch = &view->tensor_scratch, larger = {0};
    const size_t bytes = (size_t)view->tensor_count * sizeof(struct tensor_scratch);
    if (bytes <= scratch->bytes)
        return OPTIM_OK;
    TRY(reserve_device_scratch(opt, &larger, bytes + scratch->bytes));
    const optim_status status =
        device_copy(view->device, larger.memory, scratch->memory, scratch->bytes);
    heap_release(&view->heap, ON_DEVICE, status == OPTIM_OK ? scratch : &larger);
    if (status == OPTIM_OK)
        *scratch = larger;
    return status;
}

optim_status prepare_each_tensor(optim_optimizer *opt) {
    struct backend_view *view = &opt->view;
    opt->work.measures_each = needs_each_norm(opt) || opt->totals.measurements > 0;
    if (!opt->work.measures_each)
        return OPTIM_OK;
    TRY(refuse_if_sharded(opt, view->clipping_groups > 0 ? "max_tensor_norm and max_norm_ratio need"
                                                         : "a tensor's `measurement` needs"));
    return grow_scratch(opt);
}

void note_measured(optim_optimizer *opt) {
    opt->measurings += opt->step_has_ended;
    opt->step_has_ended = false;
    for (int32_t i = 0; opt->work.measures_each && i < items_in(&opt->work); i++) {
        struct host_tensor *host = &opt->host_tensors[slot_of_item(&opt->work, i)];
        host->measured_at = opt->measurings;
        host->is_measured_anew = true;
    }
}

/* A graph may measure again without the host's knowledge. */
void note_updated(optim_optimizer *opt) {
    if (opt->view.clipping_groups == 0 || opt->view.in_graph)
        return;
    for (int32_t i = 0; i < items_in(&opt->work); i++)
        opt->host_tensors[slot_of_item(&opt->work, i)].is_measured_anew = false;
}

static bool is_measured(const optim_optimizer *opt, int32_t slot) {
    return opt->host_tensors[slot].measured_at == opt->measurings;
}

optim_status check_measured(const optim_optimizer *opt) {
    for (int32_t i = 0; opt->view.clipping_groups > 0 && i < items_in(&opt->work); i++) {
        const int32_t slot = slot_of_item(&opt->work, i);
        if (is_clipped_alone(&opt->view, slot) && !opt->view.tensors[slot].measurement &&
            !(is_measured(opt, slot) && opt->host_tensors[slot].is_measured_anew))
            return about_tensor(opt, slot,
                                FAIL(OPTIM_ERROR_INVALID,
                                     "it is clipped by its own norm, but optim_measure has not "
                                     "covered it in this step"));
    }
    return OPTIM_OK;
}

optim_status keep_grad_norms(optim_optimizer *opt, bool keep) {
    if (keep == opt->keeps_norms)
        return OPTIM_OK;
    TRY(refuse_if_sharded(opt, "optim_keep_grad_norms needs"));
    TRY(check_can_reallocate(opt, "start or stop keeping norms"));
    opt->keeps_norms = keep;
    opt->measurings += !needs_each_norm(opt);
    return OPTIM_OK;
}

/* Not inlined, so that none of its arithmetic moves across a change of mode. */
static __attribute__((noinline)) double plain_norm(const optim_measurement *measurement) {
    const struct wide_number norm = norm_of(measurement);
    return ldexp(norm.value, norm.exponent);
}

/* A copy from a GPU takes as long for this many tensors as for one. */
enum { SLOTS_AT_ONCE = 256 };

struct norm_reader {
    const optim_optimizer *opt;
    double *norms;
    bool *overflowed;
    struct range held;
    struct tensor_scratch scratch[SLOTS_AT_ONCE];
};

static optim_status read_measurement(struct norm_reader *reader, int32_t slot,
                                     optim_measurement *measurement) {
    const struct backend_view *view = &reader->opt->view;
    if (view->tensors[slot].measurement)
        return device_copy(view->device, measurement, view->tensors[slot].measurement,
                           sizeof *measurement);
    if (slot < reader->held.first || slot >= reader->held.end) {
        const int32_t first = slot - slot % SLOTS_AT_ONCE;
        const int32_t count = (int32_t)lesser(view->tensor_count - first, SLOTS_AT_ONCE);
        TRY(device_copy(view->device, reader->scratch, scratch_of(view, first),
                        (size_t)count * sizeof *reader->scratch));
        reader->held = (struct range){first, first + count};
    }
    *measurement = reader->scratch[slot - reader->held.first].measurement;
    return OPTIM_OK;
}

static optim_status read_norm(struct norm_reader *reader, int32_t slot) {
    optim_measurement measurement = {.squares = (double)NAN};
    if (is_measured(reader->opt, slot))
        TRY(read_measurement(reader, slot, &measurement));
    const fp_mode callers_mode = fp_mode_enter(false);
    if (reader->norms)
        *reader->norms++ = plain_norm(&measurement);
    fp_mode_restore(&callers_mode);
    if (reader->overflowed)
        *reader->overflowed++ = measurement.overflows != 0;
    return OPTIM_OK;
}

optim_status get_grad_norms(const optim_optimizer *opt, const int64_t *ids, int64_t id_count,
                            double *norms, bool *overflowed) {
    struct norm_reader reader = {.opt = opt};
    int32_t slot = 0;
    reader.norms = norms;
    reader.overflowed = overflowed;
    if (!opt->keeps_norms)
        return FAIL(OPTIM_ERROR_NOT_FOUND, "no norms are kept: call optim_keep_grad_norms first");
    TRY(check_not_capturing(opt, "read norms"));
    if (id_count == OPTIM_ALL_TENSORS) {
        FOR_EACH_TENSOR (opt, each)
            TRY(read_norm(&reader, each));
        return OPTIM_OK;
    }
    TRY(check_count("id_count", id_count, INT64_MAX));
    if (id_count > 0)
        REQUIRE(ids);
    for (int64_t i = 0; i < id_count; i++)
        TRY(find_slot(opt, ids[i], &slot));
    for (int64_t i = 0; i < id_count; i++)
        TRY(read_norm(&reader, slot_of_id(opt, ids[i])));
    return OPTIM_OK;
}
