#include "core/state/ema.h"

#include "core/plan_private.h"
#include "core/state/allocate.h"
#include "core/state/ema_values.h"
#include "core/step/ema_step.h"

optim_status restart_ema(struct plan *plan, int32_t slot) {
    const struct device_tensor *tensor = plan_tensor(plan, slot);
    if (!tensor->layout.ema)
        return about_tensor(plan, slot, FAIL(OPTIM_ERROR_NOT_FOUND, "it has no ema"));
    TRY(plan_check_not_averaged(plan));
    TRY(plan_allow_tuning(plan, "restart an ema"));
    TRY(expect_unstarted_ema(plan)); /* where a weight is +0 */
    return has_state(tensor) ? copy_ema(plan_device(plan), tensor, false) : OPTIM_OK;
}

static size_t bytes_to_set_aside(const struct device_tensor *tensor) {
    return has_ema(tensor) ? (size_t)buffer_bytes(tensor, WEIGHTS) : 0;
}

struct device_tensor trained_tensor(const struct plan *plan, int32_t slot) {
    struct device_tensor tensor = *plan_tensor(plan, slot);
    if (!plan->averaged.is_on || bytes_to_set_aside(&tensor) == 0)
        return tensor;
    tensor.buffers.of[WEIGHTS] = plan->averaged.trained_weights.memory;
    FOR_EACH_TENSOR (plan, earlier)
        if (earlier < slot)
            tensor.buffers.of[WEIGHTS] += bytes_to_set_aside(plan_tensor(plan, earlier));
    return tensor;
}

/* On the host if any ema is, since the GPU is then short of room. */
static optim_status make_room(struct plan *plan) {
    size_t bytes = 0;
    bool is_on = false;
    for (int32_t group = 0; group < plan_group_count(plan); group++)
        is_on |= plan_config(plan, group)->ema_decay > 0;
    if (!is_on)
        return FAIL(OPTIM_ERROR_NOT_FOUND, "no group has an ema_decay");
    TRY(plan_check_whole(plan));
    /* Weights that overlap must come out before they are written. */
    TRY(plan_update_tables(plan));
    plan->averaged.place = ON_DEVICE;
    FOR_EACH_TENSOR (plan, slot) {
        bytes += bytes_to_set_aside(plan_tensor(plan, slot));
        if (has_ema(plan_tensor(plan, slot)) &&
            home_of(plan_heap(plan), plan_host_tensor(plan, slot), EMA) == PINNED)
            plan->averaged.place = PINNED;
    }
    return bytes ? heap_allocate(plan_heap(plan), plan->averaged.place, bytes,
                                 &plan->averaged.trained_weights)
                 : OPTIM_OK;
}

static optim_status exchange_weights(struct plan *plan, bool for_averages) {
    const struct device *device = plan_device(plan);
    char *aside = plan->averaged.trained_weights.memory;
    TRY(sync_weights(&plan->ranks, NEW_WEIGHTS));
    FOR_EACH_TENSOR (plan, slot) {
        const struct device_tensor *tensor = plan_tensor(plan, slot);
        char *weights = tensor->buffers.of[WEIGHTS];
        const size_t bytes = bytes_to_set_aside(tensor);
        if (bytes == 0)
            continue;
        TRY(device_copy(device, for_averages ? aside : weights, for_averages ? weights : aside,
                        bytes));
        TRY(for_averages ? copy_ema(device, tensor, true) : OPTIM_OK);
        aside += bytes;
    }
    return sync_weights(&plan->ranks, OWN_SHARDS);
}

optim_status use_ema(struct plan *plan, bool use) {
    const bool changes = use != plan->averaged.is_on;
    const struct call call = {.kind = USING_EMA, .id_count = OPTIM_ALL_TENSORS, .arguments = use};
    optim_status status = plan_allow_tuning(plan, "use the ema");
    if (status == OPTIM_OK && changes && use)
        status = make_room(plan);
    status = check_consistency(&plan->ranks, &call, status);
    if (status == OPTIM_OK && changes)
        status = exchange_weights(plan, use);
    if (status == OPTIM_OK)
        plan->averaged.is_on = use;
    if (!plan->averaged.is_on)
        heap_release(plan_heap(plan), plan->averaged.place, &plan->averaged.trained_weights);
    return status;
}
