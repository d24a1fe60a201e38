/* From the caller's description of a tensor to a slot and a record. */
#include "core/check.h"

#include <inttypes.h>

#include "core/formats.h"
#include "core/names.h"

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

static optim_status check_sparsity(const optim_tensor *tensor) {
    TRY(check_enum("sparsity", "optim_sparsity", (int)tensor->sparsity, OPTIM_SPARSE_LAZY_PER_ROW));
    if (tensor->sparsity == OPTIM_DENSE && tensor->row_width != 0)
        return FAIL(OPTIM_ERROR_INVALID, "row_width is %" PRId64 ", but sparsity is OPTIM_DENSE",
                    tensor->row_width);
    if (tensor->sparsity != OPTIM_DENSE &&
        (tensor->row_width < 1 || tensor->row_width > MOST_ELEMENTS ||
         tensor->count % tensor->row_width != 0))
        return FAIL(OPTIM_ERROR_INVALID,
                    "row_width is %" PRId64 ", but must be at least 1 and divide count, %" PRId64,
                    tensor->row_width, tensor->count);
    return OPTIM_OK;
}

static optim_status check_rows(const struct slot *slot, const optim_rows *rows) {
    TRY(CHECK_STRUCT(rows, optim_rows));
    if (slot->sparsity == OPTIM_DENSE)
        return FAIL(OPTIM_ERROR_INVALID, "rows are given, but sparsity is OPTIM_DENSE");
    TRY(check_enum("rows.index_type", "optim_index_type", (int)rows->index_type, OPTIM_INDEX_I32));
    TRY(check_count("rows.count", rows->count, MOST_ELEMENTS / slot->row_width));
    TRY(check_buffer("rows.indices", rows->indices, rows->count, index_bytes(rows)));
    return check_buffer("rows.values", rows->values, rows->count * slot->row_width,
                        element_bytes(slot->layout, GRAD));
}

optim_status check_gradient(const struct slot *slot, void *dense, const optim_rows *rows,
                            struct gradient *gradient) {
    if (dense && rows)
        return FAIL(OPTIM_ERROR_INVALID, "both grad and rows are given");
    if (dense && slot->sparsity == OPTIM_SPARSE_LAZY_PER_ROW)
        return FAIL(OPTIM_ERROR_UNSUPPORTED, "grad is dense, but rows have their own step counts");
    TRY(rows
            ? check_rows(slot, rows)
            : check_optional_buffer("grad", dense, slot->count, element_bytes(slot->layout, GRAD)));
    *gradient = (struct gradient){.dense = dense};
    if (rows)
        gradient->rows = *rows;
    return OPTIM_OK;
}

static optim_status take_buffer(struct slot *slot, int buffer, void *memory) {
    const int width = element_bytes(slot->layout, buffer);
    if (width == 0)
        return OPTIM_OK;
    TRY(check_buffer(buffer_name(buffer), memory, (int64_t)state_bytes(slot, buffer) / width,
                     width));
    point_at_state(slot, buffer, memory);
    return OPTIM_OK;
}

static optim_status take_state(const optim_tensor *tensor, const optim_config *config,
                               struct slot *slot) {
    TRY(check_given_moment2(requested_moment2(tensor, config), config->amsgrad));
    TRY(take_buffer(slot, MOMENT1, tensor->moment1));
    TRY(take_buffer(slot, MOMENT2, tensor->moment2));
    TRY(take_buffer(slot, MOMENT2_MAX, tensor->moment2_max));
    TRY(take_buffer(slot, MASTER, tensor->master));
    if (row_step_bytes(slot)) {
        TRY(check_buffer("row_steps", tensor->row_steps, row_count_of(slot), sizeof(int64_t)));
        slot->row_steps = tensor->row_steps;
    }
    TRY(check_buffer("step", tensor->step, 1, sizeof *tensor->step));
    slot->step = tensor->step;
    return OPTIM_OK;
}

optim_status check_description(const optim_tensor *tensor, const optim_config *config,
                               struct slot *slot) {
    TRY(check_count("count", tensor->count, MOST_ELEMENTS));
    TRY(check_count("first_element", tensor->first_element, INT64_MAX - tensor->count));
    TRY(check_shape(tensor));
    TRY(check_sparsity(tensor));
    *slot = (struct slot){.count = tensor->count,
                          .row_width = tensor->row_width,
                          .lr_scale = tensor->lr_scale ? *tensor->lr_scale : 1,
                          .group = tensor->group,
                          .sparsity = (int32_t)tensor->sparsity};
    TRY(check_non_negative("lr_scale", slot->lr_scale));
    return resolve_layout(tensor, config, &slot->layout);
}

static uint64_t noise_key_of(const optim_tensor *tensor, int32_t id) {
    if (tensor->noise_key)
        return tensor->noise_key;
    return tensor->name ? hash_name(tensor->name) : (uint64_t)id + 1;
}

optim_status check_tensor(const struct plan *plan, const optim_tensor *tensor, int32_t id,
                          bool needs_state, struct slot *slot, struct record *record) {
    struct gradient gradient;
    TRY(plan_check_group(plan, tensor->group));
    const optim_config *config = &plan->engine.configs[tensor->group];
    TRY(check_description(tensor, config, slot));
    const uint64_t noise_key =
        needs_noise(slot->layout) ? noise_key_of(tensor, id) : tensor->noise_key;
    slot->buffers.noise_position = noise_position_of(noise_key, tensor->first_element);
    TRY(take_buffer(slot, WEIGHTS, tensor->data));
    TRY(check_gradient(slot, tensor->grad, tensor->rows, &gradient));

    const bool gives_state = (uses(slot->layout, MOMENT1) && tensor->moment1) || tensor->moment2 ||
                             tensor->step || (slot->layout.amsgrad && tensor->moment2_max) ||
                             (uses(slot->layout, MASTER) && tensor->master) ||
                             (row_step_bytes(slot) && tensor->row_steps);
    if (gives_state || (needs_state && !tensor->frozen))
        TRY(take_state(tensor, config, slot));

    *record = (struct record){.name = tensor->name,
                              .shape = tensor->shape,
                              .gradient = gradient,
                              .whole = {.weights = tensor->data, .count = tensor->count},
                              .given_maximum = tensor->moment2_max,
                              .noise_key = noise_key,
                              .first_element = tensor->first_element,
                              .dims = tensor->dims,
                              .owns_state = !gives_state,
                              .frozen = tensor->frozen};
    return OPTIM_OK;
}

optim_status check_gradient_reach(const struct plan *plan, const struct slot *slot,
                                  const struct gradient *gradient) {
    TRY(check_reach(plan, "grad", gradient->dense, slot->count));
    TRY(check_reach(plan, "rows.indices", gradient->rows.indices, gradient->rows.count));
    return check_reach(plan, "rows.values", gradient->rows.values, gradient->rows.count);
}

optim_status check_slot_reach(const struct plan *plan, const struct slot *slot) {
    for (int buffer = 0; buffer < BUFFER_KINDS; buffer++)
        TRY(check_reach(plan, buffer_name(buffer), slot->buffers.of[buffer], slot->count));
    TRY(check_reach(plan, "row_steps", slot->row_steps, slot->count));
    return check_reach(plan, "step", slot->step, 1);
}

optim_status check_step_count(const struct plan *plan, const struct slot *slot) {
    if (!slot->step || plan->engine.device->ordinal != OPTIM_HOST)
        return OPTIM_OK;
    return check_count("step", *slot->step, INT64_MAX);
}
