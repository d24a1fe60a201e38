#include "core/groups.h"

#include <stdio.h>

#include "base/check.h"
#include "core/hyperparameters.h"
#include "core/optimizer_private.h"
#include "core/state/formats.h"
#include "core/state/switch.h"
#include "core/tensors/ownership.h"
#include "core/tensors/slots.h"

optim_status select_groups(const optim_optimizer *opt, int32_t group, struct range *range) {
    if (group == OPTIM_ALL_GROUPS) {
        *range = (struct range){0, opt->view.config_count};
        return OPTIM_OK;
    }
    TRY(check_group(opt, group));
    *range = (struct range){group, group + 1};
    return OPTIM_OK;
}

optim_status admit_device_values(optim_optimizer *opt, const optim_config *config) {
    if (!has_device_values(config))
        return OPTIM_OK;
    const int bytes = config->device_dtype == OPTIM_F64 ? sizeof(double) : sizeof(float);
    TRY(check_callers_scalar(opt, "device_lr", config->device_lr, bytes));
    TRY(check_callers_scalar(opt, "device_beta1", config->device_beta1, bytes));
    TRY(check_callers_scalar(opt, "device_beta2", config->device_beta2, bytes));
    opt->view.reads_device_values = true;
    return OPTIM_OK;
}

void put_config(optim_optimizer *opt, int32_t group, const optim_config *config) {
    opt->view.configs[group] = *config;
    opt->view.clipping_groups += clips_each_tensor(config);
}

void replace_config(optim_optimizer *opt, int32_t group, const optim_config *config) {
    opt->view.clipping_groups -= clips_each_tensor(&opt->view.configs[group]);
    put_config(opt, group, config);
}

/* A graph has the launches that measure, or lacks them, for good. */
optim_status allow_clipping_of(const optim_optimizer *opt, int32_t group,
                               const optim_config *config) {
    if (clips_each_tensor(config) == clips_each_tensor(&opt->view.configs[group]))
        return OPTIM_OK;
    return check_can_reallocate(opt, "turn the clipping of each tensor on or off");
}

optim_status add_group(optim_optimizer *opt, const optim_config *config) {
    struct backend_view *view = &opt->view;
    const int32_t added = view->config_count;
    TRY(check_group_config(config, added));
    TRY(admit_device_values(opt, config));
    TRY(check_can_reallocate(opt, "add a group"));
    TRY(reserve_configs(opt, (int64_t)added + 1));
    TRY(reserve_members(opt));
    put_config(opt, added, config);
    view->config_count++;
    mark_stale(opt, STALE_SOME);
    return OPTIM_OK;
}

optim_status set_lr(optim_optimizer *opt, struct range range, double lr) {
    TRY(check_non_negative("lr", lr));
    TRY(check_not_capturing(opt, "set lr"));
    for (int32_t i = range.first; i < range.end; i++)
        opt->view.configs[i].lr = lr;
    return publish_settings(opt, range, (struct range){0});
}

/* Fails if the groups' state, or a graph, could not follow the new config. */
static optim_status check_can_follow(const optim_optimizer *opt, struct range groups,
                                     const optim_config *config) {
    bool needs_more = false;
    for (int32_t group = groups.first; group < groups.end; group++) {
        const optim_config *old = &opt->view.configs[group];
        if (config->master_format != old->master_format ||
            config->moment1_format != old->moment1_format ||
            config->moment2_format != old->moment2_format ||
            config->grad_sum_format != old->grad_sum_format)
            return FAIL(OPTIM_ERROR_UNSUPPORTED, "the formats of group %d cannot be changed",
                        group);
        if (config->offload != old->offload && !is_host(opt->view.device))
            return FAIL(OPTIM_ERROR_UNSUPPORTED, "offload of group %d cannot be changed", group);
        TRY(allow_clipping_of(opt, group, config));
        needs_more |= needs_moment1(config) > needs_moment1(old) ||
                      has_slow_moment1(config) > has_slow_moment1(old) ||
                      config->amsgrad > old->amsgrad;
    }
    if (needs_more)
        FOR_EACH_MEMBER (opt, groups, slot)
            TRY(about_tensor(opt, slot, check_can_follow_config(&opt->host_tensors[slot], config)));
    return OPTIM_OK;
}

optim_status set_config(optim_optimizer *opt, struct range range, const optim_config *config) {
    TRY(check_config(config));
    TRY(admit_device_values(opt, config));
    TRY(check_can_follow(opt, range, config));

    const char *switched = switching_option(opt, range, config);
    if (switched) {
        char action[64];
        (void)snprintf(action, sizeof action, "change %s", switched);
        TRY(check_can_reallocate(opt, action));
        TRY(switch_state(opt, range, config));
    } else {
        TRY(check_not_capturing(opt, "set hyperparameters"));
    }

    for (int32_t i = range.first; i < range.end; i++)
        replace_config(opt, i, config);
    return publish_settings(opt, range, (struct range){0});
}

optim_status set_lr_multiplier(optim_optimizer *opt, double multiplier) {
    const struct device *device = opt->view.device;
    TRY(check_non_negative("the lr multiplier", multiplier));
    TRY(check_not_capturing(opt, "set the lr multiplier"));
    if (multiplier == opt->lr_multiplier)
        return OPTIM_OK;
    TRY(device->backend->publish_value(device, &control_of(&opt->view)->lr_multiplier, multiplier));
    opt->lr_multiplier = multiplier;
    return OPTIM_OK;
}

double lr_multiplier_of(const optim_optimizer *opt) {
    return opt->lr_multiplier;
}

optim_status move_to_group(optim_optimizer *opt, int32_t slot, int32_t group) {
    const struct device_tensor *tensor = &opt->view.tensors[slot];
    TRY(check_group(opt, group));
    if (group == tensor->group)
        return OPTIM_OK;
    const optim_config *config = &opt->view.configs[group];
    TRY(about_tensor(opt, slot, check_can_follow_config(&opt->host_tensors[slot], config)));
    TRY(check_can_reallocate(opt, "move a tensor to another group"));
    TRY(switch_state_of(opt, slot, config));
    tensor_will_change(opt, slot);
    change_membership(opt, slot, group);
    tensor_changed(opt, slot);
    return OPTIM_OK;
}

optim_status restore_groups(optim_optimizer *opt, const optim_config *configs) {
    struct backend_view *view = &opt->view;
    for (int32_t group = 0; group < view->config_count; group++)
        replace_config(opt, group, &configs[group]);
    opt->awaits_finish = false;
    return publish_settings(opt, (struct range){0, view->config_count},
                            (struct range){0, view->tensor_count});
}
