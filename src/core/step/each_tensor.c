#include "core/step/each_tensor.h"

#include "base/check.h"
#include "core/plan_private.h"
#include "fused/fp_mode.h"

bool needs_each_norm(const struct plan *plan) {
    return plan->engine.clipping_groups > 0 || plan->keeps_norms;
}

static optim_status refuse_if_sharded(const struct plan *plan, const char *asker) {
    if (!is_sharded(&plan->ranks))
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_UNSUPPORTED,
                "a sharded optimizer cannot measure each tensor, as %s; max_grad_norm works",
                asker);
}

/* It keeps the measurements, since a tensor may be added in the middle of a step. */
static optim_status grow_scratch(struct plan *plan) {
    struct engine *engine = &plan->engine;
    struct allocation *scratch = &engine->tensor_scratch, larger = {0};
    const size_t bytes = (size_t)engine->tensor_count * sizeof(struct tensor_scratch);
    if (bytes <= scratch->bytes)
        return OPTIM_OK;
    TRY(plan_reserve_scratch(plan, &larger, bytes + scratch->bytes));
    const optim_status status =
        device_copy(engine->device, larger.memory, scratch->memory, scratch->bytes);
    heap_release(&engine->heap, ON_DEVICE, status == OPTIM_OK ? scratch : &larger);
    if (status == OPTIM_OK)
        *scratch = larger;
    return status;
}

optim_status prepare_each_tensor(struct plan *plan) {
    struct engine *engine = &plan->engine;
    plan->work.measures_each = needs_each_norm(plan) || plan->totals.measurements > 0;
    if (!plan->work.measures_each)
        return OPTIM_OK;
    TRY(refuse_if_sharded(plan, engine->clipping_groups > 0
                                    ? "max_tensor_norm and max_norm_ratio need"
                                    : "a tensor's `measurement` needs"));
    return grow_scratch(plan);
}

void note_measured(struct plan *plan) {
    plan->measurings += plan->step_has_ended;
    plan->step_has_ended = false;
    for (int32_t i = 0; plan->work.measures_each && i < items_in(&plan->work); i++) {
        struct host_tensor *host = &plan->host_tensors[slot_of_item(&plan->work, i)];
        host->measured_at = plan->measurings;
        host->is_measured_anew = true;
    }
}

/* A graph may measure again without the host's knowledge. */
void note_updated(struct plan *plan) {
    if (plan->engine.clipping_groups == 0 || plan->engine.in_graph)
        return;
    for (int32_t i = 0; i < items_in(&plan->work); i++)
        plan->host_tensors[slot_of_item(&plan->work, i)].is_measured_anew = false;
}

static bool is_measured(const struct plan *plan, int32_t slot) {
    return plan->host_tensors[slot].measured_at == plan->measurings;
}

optim_status check_measured(const struct plan *plan) {
    for (int32_t i = 0; plan->engine.clipping_groups > 0 && i < items_in(&plan->work); i++) {
        const int32_t slot = slot_of_item(&plan->work, i);
        if (is_clipped_alone(&plan->engine, slot) && !plan->engine.tensors[slot].measurement &&
            !(is_measured(plan, slot) && plan->host_tensors[slot].is_measured_anew))
            return about_tensor(plan, slot,
                                FAIL(OPTIM_ERROR_INVALID,
                                     "it is clipped by its own norm, but optim_measure has not "
                                     "covered it in this step"));
    }
    return OPTIM_OK;
}

optim_status keep_grad_norms(struct plan *plan, bool keep) {
    if (keep == plan->keeps_norms)
        return OPTIM_OK;
    TRY(refuse_if_sharded(plan, "optim_keep_grad_norms needs"));
    TRY(plan_allow_reshaping(plan, "start or stop keeping norms"));
    plan->keeps_norms = keep;
    plan->measurings += !needs_each_norm(plan);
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
    const struct plan *plan;
    double *norms;
    bool *overflowed;
    struct range held;
    struct tensor_scratch scratch[SLOTS_AT_ONCE];
};

static optim_status read_measurement(struct norm_reader *reader, int32_t slot,
                                     optim_measurement *measurement) {
    const struct engine *engine = &reader->plan->engine;
    if (engine->tensors[slot].measurement)
        return device_copy(engine->device, measurement, engine->tensors[slot].measurement,
                           sizeof *measurement);
    if (slot < reader->held.first || slot >= reader->held.end) {
        const int32_t first = slot - slot % SLOTS_AT_ONCE;
        const int32_t count = (int32_t)lesser(engine->tensor_count - first, SLOTS_AT_ONCE);
        TRY(device_copy(engine->device, reader->scratch, scratch_of(engine, first),
                        (size_t)count * sizeof *reader->scratch));
        reader->held = (struct range){first, first + count};
    }
    *measurement = reader->scratch[slot - reader->held.first].measurement;
    return OPTIM_OK;
}

static optim_status read_norm(struct norm_reader *reader, int32_t slot) {
    optim_measurement measurement = {.squares = (double)NAN};
    if (is_measured(reader->plan, slot))
        TRY(read_measurement(reader, slot, &measurement));
    const fp_mode callers_mode = fp_mode_enter(false);
    if (reader->norms)
        *reader->norms++ = plain_norm(&measurement);
    fp_mode_restore(&callers_mode);
    if (reader->overflowed)
        *reader->overflowed++ = measurement.overflows != 0;
    return OPTIM_OK;
}

optim_status get_grad_norms(const struct plan *plan, const int64_t *ids, int64_t id_count,
                            double *norms, bool *overflowed) {
    struct norm_reader reader = {.plan = plan};
    int32_t slot = 0;
    reader.norms = norms;
    reader.overflowed = overflowed;
    if (!plan->keeps_norms)
        return FAIL(OPTIM_ERROR_NOT_FOUND, "no norms are kept: call optim_keep_grad_norms first");
    TRY(plan_allow_tuning(plan, "read norms"));
    if (id_count == OPTIM_ALL_TENSORS) {
        FOR_EACH_TENSOR (plan, each)
            TRY(read_norm(&reader, each));
        return OPTIM_OK;
    }
    TRY(check_count("id_count", id_count, INT64_MAX));
    if (id_count > 0)
        REQUIRE(ids);
    for (int64_t i = 0; i < id_count; i++)
        TRY(plan_find_slot(plan, ids[i], &slot));
    for (int64_t i = 0; i < id_count; i++)
        TRY(read_norm(&reader, plan_slot_of(plan, ids[i])));
    return OPTIM_OK;
}
