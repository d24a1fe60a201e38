/* Groups and their hyperparameters. */
#include "core/groups.h"
#include "api/arguments.h"

static optim_status give_config(const optim_config *ours, optim_config *config) {
    TRY(CHECK_SIZED(optim_config, config));
    COPY_OUT(optim_config, ours, config);
    return OPTIM_OK;
}

optim_status optim_adam_defaults(optim_config *config) {
    return give_config(&(optim_config)OPTIM_ADAM_DEFAULTS, config);
}

optim_status optim_adamw_defaults(optim_config *config) {
    return give_config(&(optim_config)OPTIM_ADAMW_DEFAULTS, config);
}

optim_status optim_add_group(optim_optimizer *optimizer, const optim_config *config,
                             int32_t *group) {
    optim_config copy;
    REQUIRE(optimizer);
    REQUIRE(config);
    const int32_t added = plan_group_count(plan_of(optimizer));
    TRY(copy_config_in(config, 0, added, &copy));
    TRY(add_group(plan_of(optimizer), &copy));
    if (group)
        *group = added;
    return OPTIM_OK;
}

optim_status optim_set_lr(optim_optimizer *optimizer, int32_t group, double lr) {
    struct range groups;
    REQUIRE(optimizer);
    TRY(select_groups(plan_of(optimizer), group, &groups));
    return set_lr(plan_of(optimizer), groups, lr);
}

optim_status optim_get_config(const optim_optimizer *optimizer, int32_t group,
                              optim_config *config) {
    REQUIRE(optimizer);
    TRY(plan_check_group(plan_of(optimizer), group));
    return give_config(plan_config(plan_of(optimizer), group), config);
}

optim_status optim_set_config(optim_optimizer *optimizer, int32_t group,
                              const optim_config *config) {
    struct range groups;
    optim_config copy;
    REQUIRE(optimizer);
    TRY(select_groups(plan_of(optimizer), group, &groups));
    TRY(COPY_IN(optim_config, config, &copy));
    return set_config(plan_of(optimizer), groups, &copy);
}
