#include "core/groups.h"

#include <stdio.h>

#include "base/check.h"
#include "core/hyperparameters.h"
#include "core/plan_private.h"
#include "core/state/formats.h"
#include "core/state/switch.h"
#include "core/tensors/ownership.h"
#include "core/tensors/slots.h"

optim_status select_groups(const struct plan *plan, int32_t group, struct range *range) {
    if (group == OPTIM_ALL_GROUPS) {
        *range = (struct range){0, plan->engine.config_count};
        return OPTIM_OK;
    }
    TRY(plan_check_group(plan, group));
    *range = (struct range){group, group + 1};
    return OPTIM_OK;
}

optim_status admit_device_values(struct plan *plan, const optim_config *config) {
    if (!has_device_values(config))
        return OPTIM_OK;
    const int bytes = config->device_dtype == OPTIM_F64 ? sizeof(double) : sizeof(float);
    TRY(check_callers_scalar(plan, "device_lr", config->device_lr, bytes));
    TRY(check_callers_scalar(plan, "device_beta1", config->device_beta1, bytes));
    TRY(check_callers_scalar(plan, "device_beta2", config->device_beta2, bytes));
    plan->engine.reads_device_values = true;
    return OPTIM_OK;
}

void put_config(struct plan *plan, int32_t group, const optim_config *config) {
    plan->engine.configs[group] = *config;
    plan->engine.clipping_groups += clips_each_tensor(config);
}

void replace_config(struct plan *plan, int32_t group, const optim_config *config) {
    plan->engine.clipping_groups -= clips_each_tensor(&plan->engine.configs[group]);
    put_config(plan, group, config);
}

/* A graph has the launches that measure, or lacks them, for good. */
optim_status allow_clipping_of(const struct plan *plan, int32_t group, const optim_config *config) {
    if (clips_each_tensor(config) == clips_each_tensor(&plan->engine.configs[group]))
        return OPTIM_OK;
    return plan_allow_reshaping(plan, "turn the clipping of each tensor on or off");
}

optim_status add_group(struct plan *plan, const optim_config *config) {
    struct engine *engine = &plan->engine;
    const int32_t added = engine->config_count;
    TRY(check_group_config(config, added));
    TRY(admit_device_values(plan, config));
    TRY(plan_allow_reshaping(plan, "add a group"));
    TRY(plan_reserve_configs(plan, (int64_t)added + 1));
    TRY(reserve_members(plan));
    put_config(plan, added, config);
    engine->config_count++;
    return OPTIM_OK;
}

optim_status set_lr(struct plan *plan, struct range range, double lr) {
    TRY(check_non_negative("lr", lr));
    TRY(plan_allow_tuning(plan, "set lr"));
    for (int32_t i = range.first; i < range.end; i++)
        plan->engine.configs[i].lr = lr;
    return plan_publish(plan, range, (struct range){0});
}

/* Fails if the groups' state, or a graph, could not follow the new config. */
static optim_status check_can_follow(const struct plan *plan, struct range groups,
                                     const optim_config *config) {
    bool starts_moment1 = false;
    for (int32_t group = groups.first; group < groups.end; group++) {
        const optim_config *old = &plan->engine.configs[group];
        if (config->master_format != old->master_format ||
            config->moment1_format != old->moment1_format ||
            config->moment2_format != old->moment2_format)
            return FAIL(OPTIM_ERROR_UNSUPPORTED, "the formats of group %d cannot be changed",
                        group);
        if (config->offload != old->offload && !is_host(plan->engine.device))
            return FAIL(OPTIM_ERROR_UNSUPPORTED, "offload of group %d cannot be changed", group);
        TRY(allow_clipping_of(plan, group, config));
        starts_moment1 |= !needs_moment1(old) && needs_moment1(config);
    }
    if (starts_moment1)
        FOR_EACH_MEMBER (plan, groups, slot)
            TRY(about_tensor(plan, slot,
                             check_beta1_for(plan->engine.tensors[slot].layout.moment1, config)));
    return OPTIM_OK;
}

optim_status set_config(struct plan *plan, struct range range, const optim_config *config) {
    TRY(check_config(config));
    TRY(admit_device_values(plan, config));
    TRY(check_can_follow(plan, range, config));

    const struct state_kind *switched = switched_kind(plan, range, config);
    if (switched) {
        char action[64];
        (void)snprintf(action, sizeof action, "change %s", switched->switched_by.name);
        TRY(plan_allow_reshaping(plan, action));
        TRY(switch_state(plan, range, config));
    } else {
        TRY(plan_allow_tuning(plan, "set hyperparameters"));
    }

    for (int32_t i = range.first; i < range.end; i++)
        replace_config(plan, i, config);
    return plan_publish(plan, range, (struct range){0});
}

optim_status set_lr_multiplier(struct plan *plan, double multiplier) {
    const struct device *device = plan->engine.device;
    TRY(check_non_negative("the lr multiplier", multiplier));
    TRY(plan_allow_tuning(plan, "set the lr multiplier"));
    if (multiplier == plan->lr_multiplier)
        return OPTIM_OK;
    TRY(device->backend->publish_value(device, &control_of(&plan->engine)->lr_multiplier,
                                       multiplier));
    plan->lr_multiplier = multiplier;
    return OPTIM_OK;
}

double lr_multiplier_of(const struct plan *plan) {
    return plan->lr_multiplier;
}

optim_status move_to_group(struct plan *plan, int32_t slot, int32_t group) {
    const struct device_tensor *tensor = &plan->engine.tensors[slot];
    TRY(plan_check_group(plan, group));
    if (group == tensor->group)
        return OPTIM_OK;
    const optim_config *config = &plan->engine.configs[group];
    TRY(about_tensor(plan, slot, check_beta1_for(tensor->layout.moment1, config)));
    TRY(plan_allow_reshaping(plan, "move a tensor to another group"));
    TRY(switch_state_of(plan, slot, config));
    plan_tensor_will_change(plan, slot);
    change_membership(plan, slot, group);
    plan_tensor_changed(plan, slot);
    return OPTIM_OK;
}
