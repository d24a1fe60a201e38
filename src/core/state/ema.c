/* Using the average of the weights. */
#include "core/optimizer_private.h"
#include "core/state/access.h"
#include "core/state/allocate.h"
#include "core/state/ema_values.h"
#include "core/step/ema_step.h"

optim_status restart_ema(optim_optimizer *opt, int32_t slot) {
    const struct device_tensor *tensor = tensor_at(opt, slot);
    if (!tensor->layout.ema)
        return about_tensor(opt, slot, FAIL(OPTIM_ERROR_NOT_FOUND, "it has no ema"));
    TRY(check_not_averaged(opt));
    TRY(check_not_capturing(opt, "restart an ema"));
    TRY(expect_unstarted_ema(opt)); /* where a weight is +0 */
    return has_state(tensor) ? copy_ema(device_of(opt), tensor, false) : OPTIM_OK;
}

static size_t bytes_to_set_aside(const struct device_tensor *tensor) {
    return has_ema(tensor) ? (size_t)buffer_bytes(tensor, WEIGHTS) : 0;
}

struct device_tensor trained_tensor(const optim_optimizer *opt, int32_t slot) {
    struct device_tensor tensor = *tensor_at(opt, slot);
    if (!opt->averaged.is_on || bytes_to_set_aside(&tensor) == 0)
        return tensor;
    tensor.buffers.of[WEIGHTS] = opt->averaged.trained_weights.memory;
    FOR_EACH_TENSOR (opt, earlier)
        if (earlier < slot)
            tensor.buffers.of[WEIGHTS] += bytes_to_set_aside(tensor_at(opt, earlier));
    return tensor;
}

/* On the host if any ema is, since the GPU is then short of room. */
static optim_status make_room(optim_optimizer *opt) {
    size_t bytes = 0;
    bool is_on = false;
    for (int32_t group = 0; group < group_count_of(opt); group++)
        is_on |= config_of_group(opt, group)->ema_decay > 0;
    if (!is_on)
        return FAIL(OPTIM_ERROR_NOT_FOUND, "no group has an ema_decay");
    TRY(check_intact(opt));
    /* Weights that overlap must come out before they are written. */
    TRY(update_tables(opt));
    opt->averaged.place = ON_DEVICE;
    FOR_EACH_TENSOR (opt, slot) {
        bytes += bytes_to_set_aside(tensor_at(opt, slot));
        if (has_ema(tensor_at(opt, slot)) &&
            home_of(heap_of(opt), host_tensor_at(opt, slot), EMA) == PINNED)
            opt->averaged.place = PINNED;
    }
    if (bytes == 0)
        return OPTIM_OK;
    TRY(heap_allocate(heap_of(opt), opt->averaged.place, bytes, &opt->averaged.trained_weights));
    heap_advise(heap_of(opt), &opt->averaged.trained_weights, false);
    return OPTIM_OK;
}

static optim_status exchange_weights(optim_optimizer *opt, bool for_averages) {
    const struct device *device = device_of(opt);
    char *aside = opt->averaged.trained_weights.memory;
    TRY(sync_weights(&opt->ranks, NEW_WEIGHTS));
    FOR_EACH_TENSOR (opt, slot) {
        const struct device_tensor *tensor = tensor_at(opt, slot);
        char *weights = tensor->buffers.of[WEIGHTS];
        const size_t bytes = bytes_to_set_aside(tensor);
        if (bytes == 0)
            continue;
        TRY(device_copy(device, for_averages ? aside : weights, for_averages ? weights : aside,
                        bytes));
        TRY(for_averages ? copy_ema(device, tensor, true) : OPTIM_OK);
        aside += bytes;
    }
    return sync_weights(&opt->ranks, OWN_SHARDS);
}

optim_status use_ema(optim_optimizer *opt, bool use) {
    const bool changes = use != opt->averaged.is_on;
    const struct call call = {.kind = USING_EMA, .id_count = OPTIM_ALL_TENSORS, .arguments = use};
    optim_status status = check_not_capturing(opt, "use the ema");
    if (status == OPTIM_OK && changes) /* weights that have moved meanwhile may overlap */
        status = use ? make_room(opt) : update_tables(opt);
    status = check_consistency(&opt->ranks, &call, status);
    if (status == OPTIM_OK && changes)
        status = exchange_weights(opt, use);
    if (status == OPTIM_OK)
        opt->averaged.is_on = use;
    if (!opt->averaged.is_on)
        heap_release(heap_of(opt), opt->averaged.place, &opt->averaged.trained_weights);
    return status;
}
