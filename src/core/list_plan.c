#include "core/list_plan.h"

#include <string.h>

#include "core/groups.h"
#include "core/hyperparameters.h"
#include "core/plan_private.h"
#include "core/step/ema_step.h"
#include "core/tensors/describe.h"

static bool same_tensor(const struct device_tensor *a, const struct device_tensor *b) {
    return memcmp(&a->buffers, &b->buffers, sizeof a->buffers) == 0 && a->step == b->step &&
           a->float_step == b->float_step && a->factors == b->factors &&
           a->norm_average == b->norm_average && a->measurement == b->measurement &&
           a->ema_stamps == b->ema_stamps && a->ema_clock == b->ema_clock &&
           a->row_steps == b->row_steps && a->row_width == b->row_width &&
           a->sparsity == b->sparsity && a->count == b->count && a->lr_scale == b->lr_scale &&
           a->group == b->group && same_layout(a->layout, b->layout);
}

optim_status begin_list(struct plan *plan, int32_t group_count, int64_t tensor_count) {
    TRY(plan_allow_tuning(plan, "step a list that is not a plan"));
    TRY(plan_reserve_configs(plan, group_count));
    TRY(plan_reserve_tensors(plan, tensor_count));
    plan_values_changed(plan);
    if (group_count != plan->engine.config_count || tensor_count != plan->engine.tensor_count)
        plan_tables_changed(plan);
    plan->engine.config_count = group_count;
    plan->engine.clipping_groups = 0;
    plan->engine.tensor_count = (int32_t)tensor_count;
    plan->next_id = tensor_count;
    return OPTIM_OK;
}

optim_status load_config(struct plan *plan, int32_t group, const optim_config *config) {
    TRY(check_group_config(config, group));
    TRY(admit_device_values(plan, config));
    put_config(plan, group, config);
    return OPTIM_OK;
}

optim_status load_tensor(struct plan *plan, int32_t slot, const optim_tensor *given) {
    struct device_tensor tensor;
    struct host_tensor host;
    TRY(plan_check_group(plan, given->group));
    TRY(check_tensor(given, &plan->engine.configs[given->group], slot, true, &tensor, &host));
    const bool moved = !same_tensor(&tensor, &plan->engine.tensors[slot]);
    const bool regraded = !same_gradient(&host.gradient, &plan->host_tensors[slot].gradient) ||
                          host.frozen != plan->host_tensors[slot].frozen;
    if (moved)
        TRY(check_tensor_pointers(plan->engine.device, &tensor));
    if (moved || regraded)
        TRY(check_gradient_pointers(plan->engine.device, &tensor, &host.gradient));
    TRY(check_scalars(plan->engine.device, &tensor));

    if (moved) {
        TRY(has_ema(&tensor) ? expect_unstarted_ema(plan) : OPTIM_OK);
        plan->engine.tensors[slot] = tensor;
        plan_tables_changed(plan);
    }
    plan->host_tensors[slot] = host;
    if (regraded)
        plan_work_changed(plan);
    return OPTIM_OK;
}
