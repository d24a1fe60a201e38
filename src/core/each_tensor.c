#include "core/each_tensor.h"

#include "core/plan_private.h"

optim_status prepare_each_tensor(struct plan *plan) {
    struct engine *engine = &plan->engine;
    plan->work.measures_each = engine->clipping_groups > 0 || plan->totals.measurements > 0;
    if (!plan->work.measures_each)
        return OPTIM_OK;
    if (is_sharded(&plan->ranks))
        return FAIL(OPTIM_ERROR_UNSUPPORTED,
                    "a sharded optimizer cannot measure each tensor, as %s; max_grad_norm works",
                    engine->clipping_groups > 0 ? "max_tensor_norm and max_norm_ratio need"
                                                : "a tensor's `measurement` needs");
    return plan_reserve_scratch(plan, &engine->tensor_scratch,
                                (size_t)engine->tensor_count * sizeof(struct tensor_scratch));
}

/* Only a new tensor moves slots or the scratch, so the next id tells whether the mark still holds.
 */
void note_measured(struct plan *plan) {
    for (int32_t i = 0; plan->work.measures_each && i < items_in(&plan->work); i++)
        plan->host_tensors[slot_of_item(&plan->work, i)].measured_at = plan->next_id;
}

optim_status check_measured(const struct plan *plan) {
    for (int32_t i = 0; plan->engine.clipping_groups > 0 && i < items_in(&plan->work); i++) {
        const int32_t slot = slot_of_item(&plan->work, i);
        if (is_clipped_alone(&plan->engine, slot) && !plan->engine.tensors[slot].measurement &&
            plan->host_tensors[slot].measured_at != plan->next_id)
            return about_tensor(plan, slot,
                                FAIL(OPTIM_ERROR_INVALID,
                                     "it is clipped by its own norm, but optim_measure has not "
                                     "covered it since the last optim_add"));
    }
    return OPTIM_OK;
}
