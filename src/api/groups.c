/* Groups and their hyperparameters. */
#include "core/groups.h"
#include "api/arguments.h"

static optim_status give_config(const optim_config *ours, optim_config *config) {
    TRY(CHECK_SIZE(optim_config, config));
    *config = *ours;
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
    REQUIRE(optimizer);
    REQUIRE(config);
    const int32_t added = group_count_of(optimizer);
    TRY(check_config_size(config, added));
    TRY(add_group(optimizer, config));
    if (group)
        *group = added;
    return OPTIM_OK;
}

optim_status optim_set_lr(optim_optimizer *optimizer, int32_t group, double lr) {
    struct range groups;
    REQUIRE(optimizer);
    TRY(select_groups(optimizer, group, &groups));
    return set_lr(optimizer, groups, lr);
}

optim_status optim_get_config(const optim_optimizer *optimizer, int32_t group,
                              optim_config *config) {
    REQUIRE(optimizer);
    TRY(check_group(optimizer, group));
    return give_config(config_of_group(optimizer, group), config);
}

optim_status optim_set_config(optim_optimizer *optimizer, int32_t group,
                              const optim_config *config) {
    struct range groups;
    REQUIRE(optimizer);
    TRY(select_groups(optimizer, group, &groups));
    TRY(CHECK_SIZE(optim_config, config));
    return set_config(optimizer, groups, config);
}

optim_status optim_get_group_count(const optim_optimizer *optimizer, int32_t *count) {
    REQUIRE(optimizer);
    REQUIRE(count);
    *count = group_count_of(optimizer);
    return OPTIM_OK;
}

optim_status optim_set_group(optim_optimizer *optimizer, int64_t id, int32_t group) {
    int32_t slot = 0;
    TRY(check_id(optimizer, id, &slot));
    return move_to_group(optimizer, slot, group);
}

optim_status optim_set_lr_multiplier(optim_optimizer *optimizer, double multiplier) {
    REQUIRE(optimizer);
    return set_lr_multiplier(optimizer, multiplier);
}

optim_status optim_get_lr_multiplier(const optim_optimizer *optimizer, double *multiplier) {
    REQUIRE(optimizer);
    REQUIRE(multiplier);
    *multiplier = lr_multiplier_of(optimizer);
    return OPTIM_OK;
}
