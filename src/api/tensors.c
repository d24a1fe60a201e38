/* An optimizer's tensors and their state. */
#include "core/tensors/tensors.h"
#include "api/arguments.h"
#include "base/check.h"
#include "core/hyperparameters.h"
#include "core/state/access.h"
#include "core/tensors/describe.h"
#include "core/tensors/shards.h"
#include "core/tensors/slots.h"

optim_status optim_get_layout(const optim_config *config, const optim_tensor *tensor,
                              optim_layout *layout) {
    struct device_tensor described;
    TRY(CHECK_SIZE(optim_config, config));
    TRY(check_config(config));
    TRY(CHECK_SIZE(optim_tensor, tensor));
    TRY(CHECK_SIZE(optim_layout, layout));
    TRY(check_description(tensor, config, &described));
    *layout = layout_report_of(&described);
    return OPTIM_OK;
}

optim_status optim_add(optim_optimizer *optimizer, const optim_tensor *tensor, int64_t *id) {
    REQUIRE(optimizer);
    REQUIRE(tensor);
    const int64_t added = next_id_of(optimizer);
    TRY(check_tensor_size(tensor, added));
    TRY(add_tensor(optimizer, tensor, false));
    if (id)
        *id = added;
    return OPTIM_OK;
}

optim_status optim_list_tensors(const optim_optimizer *optimizer, int64_t *ids, int64_t capacity,
                                int64_t *count) {
    REQUIRE(optimizer);
    REQUIRE(count);
    TRY(check_count("capacity", capacity, INT64_MAX));
    if (capacity > 0)
        REQUIRE(ids);
    *count = list_ids(optimizer, ids, capacity);
    return OPTIM_OK;
}

optim_status optim_find(const optim_optimizer *optimizer, const char *name, int64_t *id) {
    REQUIRE(optimizer);
    REQUIRE(name);
    REQUIRE(id);
    return find_tensor(optimizer, name, id);
}

optim_status optim_set_grad(optim_optimizer *optimizer, int64_t id, void *grad) {
    int32_t slot = 0;
    TRY(check_id(optimizer, id, &slot));
    return set_gradient(optimizer, slot, grad, NULL);
}

optim_status optim_set_rows(optim_optimizer *optimizer, int64_t id, const optim_rows *rows) {
    int32_t slot = 0;
    TRY(check_id(optimizer, id, &slot));
    TRY(about_tensor(optimizer, slot, CHECK_OPTIONAL_SIZE(optim_rows, rows)));
    return set_gradient(optimizer, slot, NULL, rows);
}

optim_status optim_set_data(optim_optimizer *optimizer, int64_t id, void *data) {
    int32_t slot = 0;
    TRY(check_id(optimizer, id, &slot));
    return set_weights(optimizer, slot, data);
}

optim_status optim_set_frozen(optim_optimizer *optimizer, int64_t id, bool frozen) {
    int32_t slot = 0;
    TRY(check_id(optimizer, id, &slot));
    return set_frozen(optimizer, slot, frozen);
}

optim_status optim_set_lr_scale(optim_optimizer *optimizer, int64_t id, double lr_scale) {
    int32_t slot = 0;
    TRY(check_id(optimizer, id, &slot));
    return set_lr_scale(optimizer, slot, lr_scale);
}

optim_status optim_resize(optim_optimizer *optimizer, int64_t id, const optim_new_rows *rows) {
    int32_t slot = 0;
    TRY(check_id(optimizer, id, &slot));
    TRY(CHECK_SIZE(optim_new_rows, rows));
    TRY(CHECK_OPTIONAL_SIZE(optim_tensor, rows->state));
    return resize_tensor(optimizer, slot, rows);
}

optim_status optim_remove(optim_optimizer *optimizer, int64_t id) {
    int32_t slot = 0;
    TRY(check_id(optimizer, id, &slot));
    return remove_tensor(optimizer, slot);
}

optim_status optim_get_tensor(const optim_optimizer *optimizer, int64_t id, optim_tensor *tensor) {
    int32_t slot = 0;
    TRY(check_id(optimizer, id, &slot));
    TRY(CHECK_SIZE(optim_tensor, tensor));
    *tensor = description_of(tensor_at(optimizer, slot), host_tensor_at(optimizer, slot));
    return OPTIM_OK;
}

optim_status optim_get_shard(const optim_optimizer *optimizer, int64_t id, optim_shard *shard) {
    int32_t slot = 0;
    TRY(check_id(optimizer, id, &slot));
    TRY(CHECK_SIZE(optim_shard, shard));
    const struct shard own = shard_of(optimizer, slot, ranks_of(optimizer)->rank);
    *shard = (optim_shard){OPTIM_SHARD_INIT, .first = own.first, .count = own.count};
    return OPTIM_OK;
}

optim_status optim_read_state(optim_optimizer *optimizer, int64_t id, optim_state state,
                              int64_t first, int64_t count, void *values) {
    int32_t slot = 0;
    TRY(check_id(optimizer, id, &slot));
    return access_state(
        optimizer, slot, state,
        (struct transfer){.direction = READ, .first = first, .count = count, .values = values});
}

optim_status optim_write_state(optim_optimizer *optimizer, int64_t id, optim_state state,
                               int64_t first, int64_t count, const void *values) {
    int32_t slot = 0;
    TRY(check_id(optimizer, id, &slot));
    return access_state(
        optimizer, slot, state,
        (struct transfer){
            .direction = WRITE, .first = first, .count = count, .values = (char *)values});
}

optim_status optim_refresh_master(optim_optimizer *optimizer, int64_t id) {
    int32_t slot = 0;
    TRY(check_id(optimizer, id, &slot));
    return refresh_master(optimizer, slot);
}

optim_status optim_use_ema(optim_optimizer *optimizer, bool use) {
    REQUIRE(optimizer);
    return use_ema(optimizer, use);
}

optim_status optim_restart_ema(optim_optimizer *optimizer, int64_t id) {
    int32_t slot = 0;
    TRY(check_id(optimizer, id, &slot));
    return restart_ema(optimizer, slot);
}

optim_status optim_get_step_count(optim_optimizer *optimizer, int64_t id, int64_t *steps) {
    int32_t slot = 0;
    TRY(check_id(optimizer, id, &slot));
    REQUIRE(steps);
    return get_step_count(optimizer, slot, steps);
}

optim_status optim_set_step_count(optim_optimizer *optimizer, int64_t id, int64_t steps) {
    int32_t slot = 0;
    TRY(check_id(optimizer, id, &slot));
    return set_step_count(optimizer, slot, steps);
}
