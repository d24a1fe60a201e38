/* From the caller's description of a tensor to a slot and a record. */
#include "core/check.h"

#include <inttypes.h>

/* The most that one step can cover. It also keeps every size in bytes far from overflow. */
#if SIZE_MAX > UINT32_MAX
#define MOST_ELEMENTS ((int64_t)INT32_MAX * CHUNK_ELEMENTS)
#else
#define MOST_ELEMENTS ((int64_t)INT32_MAX / 16)
#endif

static optim_status check_shape(const optim_tensor *tensor) {
    TRY(check_count("dims", tensor->dims, OPTIM_MAX_DIMS));
    if (!tensor->shape && tensor->dims > 0)
        return FAIL(OPTIM_ERROR_INVALID, "shape is NULL, but dims is %" PRId32, tensor->dims);
    if (!tensor->shape)
        return OPTIM_OK;
    int64_t product = 1;
    for (int32_t i = 0; i < tensor->dims; i++) {
        TRY(check_count("an extent of shape", tensor->shape[i], INT64_MAX));
        if (__builtin_mul_overflow(product, tensor->shape[i], &product))
            return FAIL(OPTIM_ERROR_INVALID, "the product of shape overflows");
    }
    if (product != tensor->count)
        return FAIL(OPTIM_ERROR_INVALID, "shape holds %" PRId64 " elements, but count is %" PRId64,
                    product, tensor->count);
    return OPTIM_OK;
}

static optim_status check_layout(const optim_tensor *tensor, const optim_config *config,
                                 struct layout *layout) {
    if ((unsigned)tensor->dtype > OPTIM_F64)
        return FAIL(OPTIM_ERROR_INVALID, "dtype is %d, which is no optim_dtype",
                    (int)tensor->dtype);
    layout->weights = (uint8_t)(tensor->dtype ? tensor->dtype : OPTIM_F32);
    layout->amsgrad = config->amsgrad;
    return OPTIM_OK;
}

static optim_status take_buffer(struct slot *slot, int buffer, void *memory) {
    slot->buffers.of[buffer] = memory;
    return check_buffer(buffer_name(buffer), memory, slot->count,
                        element_bytes(slot->layout, buffer));
}

static optim_status take_state(const optim_tensor *tensor, struct slot *slot) {
    TRY(take_buffer(slot, MOMENT1, tensor->moment1));
    TRY(take_buffer(slot, MOMENT2, tensor->moment2));
    if (slot->layout.amsgrad)
        TRY(take_buffer(slot, MOMENT2_MAX, tensor->moment2_max));
    TRY(check_buffer("step", tensor->step, 1, sizeof *tensor->step));
    slot->step = tensor->step;
    return OPTIM_OK;
}

optim_status check_tensor(const struct plan *plan, const optim_tensor *tensor, bool needs_state,
                          struct slot *slot, struct record *record) {
    if (tensor->group < 0 || tensor->group >= plan->engine.config_count)
        return FAIL(OPTIM_ERROR_NOT_FOUND, "group is %" PRId32 ", but there are %" PRId32 " groups",
                    tensor->group, plan->engine.config_count);
    TRY(check_count("count", tensor->count, MOST_ELEMENTS));
    TRY(check_shape(tensor));

    *slot = (struct slot){.count = tensor->count,
                          .lr_scale = tensor->lr_scale ? *tensor->lr_scale : 1,
                          .group = tensor->group};
    TRY(check_non_negative("lr_scale", slot->lr_scale));
    TRY(check_layout(tensor, &plan->engine.configs[tensor->group], &slot->layout));
    TRY(take_buffer(slot, WEIGHTS, tensor->data));
    TRY(check_optional_buffer("grad", tensor->grad, slot->count,
                              element_bytes(slot->layout, GRAD)));

    const bool gives_state = tensor->moment1 || tensor->moment2 || tensor->step ||
                             (slot->layout.amsgrad && tensor->moment2_max);
    if (gives_state || (needs_state && !tensor->frozen))
        TRY(take_state(tensor, slot));

    *record = (struct record){.name = tensor->name,
                              .shape = tensor->shape,
                              .grad = tensor->grad,
                              .given_maximum = tensor->moment2_max,
                              .dims = tensor->dims,
                              .owns_state = !gives_state,
                              .frozen = tensor->frozen};
    return OPTIM_OK;
}

optim_status check_slot_reach(const struct plan *plan, const struct slot *slot) {
    for (int buffer = 0; buffer < BUFFER_KINDS; buffer++)
        TRY(check_reach(plan, buffer_name(buffer), slot->buffers.of[buffer], slot->count));
    return check_reach(plan, "step", slot->step, 1);
}

optim_status check_step_count(const struct plan *plan, const struct slot *slot) {
    if (!slot->step || plan->engine.device->ordinal != OPTIM_HOST)
        return OPTIM_OK;
    return check_count("step", *slot->step, INT64_MAX);
}
