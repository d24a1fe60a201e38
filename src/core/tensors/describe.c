#include "core/tensors/describe.h"

#include <inttypes.h>
#include <string.h>

#include "base/check.h"
#include "core/state/formats.h"
#include "core/tensors/names.h"

static optim_status check_shape(const optim_tensor *given) {
    TRY(check_count("dims", given->dims, OPTIM_MAX_DIMS));
    if (!given->shape && given->dims > 0)
        return FAIL(OPTIM_ERROR_INVALID, "shape is NULL, but dims is %" PRId32, given->dims);
    if (!given->shape)
        return OPTIM_OK;
    int64_t product = 1;
    for (int32_t i = 0; i < given->dims; i++) {
        TRY(check_count("an extent of shape", given->shape[i], INT64_MAX));
        if (__builtin_mul_overflow(product, given->shape[i], &product))
            return FAIL(OPTIM_ERROR_INVALID, "the product of shape overflows");
    }
    if (product != given->count)
        return FAIL(OPTIM_ERROR_INVALID, "shape holds %" PRId64 " elements, but count is %" PRId64,
                    product, given->count);
    return OPTIM_OK;
}

static optim_status check_sparsity(const optim_tensor *given) {
    TRY(check_enum("sparsity", "optim_sparsity", (int)given->sparsity, OPTIM_SPARSE_LAZY_PER_ROW));
    if (given->sparsity == OPTIM_DENSE && given->row_width != 0)
        return FAIL(OPTIM_ERROR_INVALID, "row_width is %" PRId64 ", but sparsity is OPTIM_DENSE",
                    given->row_width);
    if (given->sparsity != OPTIM_DENSE &&
        (given->row_width < 1 || given->row_width > MOST_ELEMENTS ||
         given->count % given->row_width != 0))
        return FAIL(OPTIM_ERROR_INVALID,
                    "row_width is %" PRId64 ", but must be at least 1 and divide count, %" PRId64,
                    given->row_width, given->count);
    if (given->sparsity == OPTIM_DENSE && given->max_rows != 0)
        return FAIL(OPTIM_ERROR_INVALID, "max_rows is %" PRId64 ", but sparsity is OPTIM_DENSE",
                    given->max_rows);
    return given->max_rows
               ? check_count("max_rows", given->max_rows, MOST_ELEMENTS / given->row_width)
               : OPTIM_OK;
}

static optim_status check_rows(const struct device_tensor *tensor, int64_t max_rows,
                               const optim_rows *rows) {
    if (tensor->sparsity == OPTIM_DENSE)
        return FAIL(OPTIM_ERROR_INVALID, "rows are given, but sparsity is OPTIM_DENSE");
    TRY(check_enum("rows.index_type", "optim_index_type", (int)rows->index_type, OPTIM_INDEX_I32));
    TRY(check_count("rows.count", rows->count, MOST_ELEMENTS / tensor->row_width));
    if (max_rows > 0 && rows->count > max_rows)
        return FAIL(OPTIM_ERROR_INVALID, "rows.count is %" PRId64 ", but max_rows is %" PRId64,
                    rows->count, max_rows);
    TRY(check_buffer("rows.indices", rows->indices, rows->count, index_bytes(rows)));
    return check_buffer("rows.values", rows->values, rows->count * tensor->row_width,
                        element_bytes(tensor->layout, GRAD));
}

optim_status check_gradient(const struct device_tensor *tensor, int64_t max_rows, void *dense,
                            const optim_rows *rows, struct gradient *gradient) {
    if (dense && rows)
        return FAIL(OPTIM_ERROR_INVALID, "both grad and rows are given");
    if (dense && tensor->sparsity == OPTIM_SPARSE_LAZY_PER_ROW)
        return FAIL(OPTIM_ERROR_UNSUPPORTED, "grad is dense, but rows have their own step counts");
    TRY(rows ? check_rows(tensor, max_rows, rows)
             : check_optional_buffer("grad", dense, tensor->count,
                                     element_bytes(tensor->layout, GRAD)));
    *gradient = (struct gradient){.dense = dense};
    if (rows)
        gradient->rows = *rows;
    return OPTIM_OK;
}

void *given_state(const optim_tensor *given, const struct state_kind *kind) {
    void *memory;
    memcpy(&memory, (const char *)given + kind->in_tensor, sizeof memory);
    return memory;
}

static bool gives_state(const optim_tensor *given, const struct device_tensor *tensor) {
    if (given->step || (given->factors && can_have_factors(tensor)))
        return true;
    FOR_EACH_STATE (kind)
        if (given_state(given, kind) && has_kind(tensor, kind))
            return true;
    return false;
}

optim_status take_given_state(struct device_tensor *tensor, const struct state_kind *kind,
                              void *memory) {
    const int bits = value_bits(tensor, kind->buffer);
    /* Such codes need no alignment, and may be followed by bases. */
    TRY(bits <= 8
            ? check_buffer(kind->field, memory, (int64_t)state_bytes(tensor, kind), 1)
            : check_buffer(kind->field, memory, buffer_values(tensor, kind->buffer), bits / 8));
    point_at_state(tensor, kind, memory);
    return OPTIM_OK;
}

static optim_status take_state(const optim_tensor *given, const optim_config *config,
                               struct device_tensor *tensor) {
    TRY(check_given_formats(given, config, tensor->layout));
    FOR_EACH_STATE (kind)
        if (has_kind(tensor, kind))
            TRY(take_given_state(tensor, kind, given_state(given, kind)));
    TRY(check_buffer("step", given->step, 1, sizeof *given->step));
    tensor->step = given->step;
    if (!can_have_factors(tensor))
        return OPTIM_OK;
    if (!given->factors)
        return FAIL(
            OPTIM_ERROR_INVALID,
            "factors is NULL, but its moments would drift without them: give two zeroed doubles");
    tensor->factors = given->factors;
    return check_optional_buffer("factors", given->factors, FACTORS, sizeof(double));
}

optim_status check_description(const optim_tensor *given, const optim_config *config,
                               struct device_tensor *tensor) {
    TRY(check_count("count", given->count, MOST_ELEMENTS));
    TRY(check_count("first_element", given->first_element, INT64_MAX - given->count));
    TRY(check_shape(given));
    TRY(check_sparsity(given));
    TRY(check_enum("offload", "optim_offload", (int)given->offload, OPTIM_OFFLOAD_ON));
    *tensor = (struct device_tensor){.count = given->count,
                                     .row_width = given->row_width,
                                     .lr_scale = given->lr_scale ? *given->lr_scale : 1,
                                     .group = given->group,
                                     .sparsity = (int16_t)given->sparsity};
    tensor->stamps_rows = is_lazy(tensor);
    TRY(check_non_negative("lr_scale", tensor->lr_scale));
    TRY(resolve_sum_format(given, config, &tensor->grad_sum_format));
    return resolve_layout(given, config, &tensor->layout);
}

static uint64_t noise_key_of(const optim_tensor *given, int64_t id) {
    if (given->noise_key)
        return given->noise_key;
    return given->name ? hash_name(given->name) : (uint64_t)id + 1;
}

optim_status check_tensor(const optim_tensor *given, const optim_config *config, int64_t id,
                          bool needs_state, struct device_tensor *tensor,
                          struct host_tensor *host) {
    struct gradient gradient;
    TRY(check_description(given, config, tensor));
    const bool is_noisy =
        needs_noise(tensor->layout) || tensor->grad_sum_format == OPTIM_FORMAT_8BIT;
    const uint64_t noise_key = is_noisy ? noise_key_of(given, id) : given->noise_key;
    tensor->buffers.noise_position = noise_position_of(noise_key, given->first_element);
    TRY(check_buffer("data", given->data, given->count, dtype_bytes(tensor->layout.weights)));
    tensor->buffers.of[WEIGHTS] = given->data;
    TRY(check_optional_buffer("float_step", given->float_step, 1, sizeof(float)));
    tensor->float_step = given->float_step;
    TRY(check_optional_buffer("measurement", given->measurement, 1, sizeof(double)));
    tensor->measurement = given->measurement;
    TRY(check_gradient(tensor, given->max_rows, given->grad, given->rows, &gradient));

    const bool owns_state = !gives_state(given, tensor);
    if (!owns_state && !given->ema_stamps && !given->ema_clock)
        tensor->stamps_rows = false;
    if (!owns_state || (needs_state && !given->frozen))
        TRY(take_state(given, config, tensor));

    *host = (struct host_tensor){.id = id,
                                 .name = given->name,
                                 .shape = given->shape,
                                 .gradient = gradient,
                                 .global = {.weights = given->data, .count = given->count},
                                 .noise_key = noise_key,
                                 .first_element = given->first_element,
                                 .max_rows = given->max_rows,
                                 .dims = given->dims,
                                 .asked = formats_asked_for(given, config),
                                 .owns_state = owns_state,
                                 .offloads = given->offload ? given->offload == OPTIM_OFFLOAD_ON
                                                            : config->offload,
                                 .frozen = given->frozen};
    FOR_EACH_STATE (kind)
        host->state[row_of(kind)].given = given_state(given, kind);
    return OPTIM_OK;
}

optim_status check_gradient_pointers(const struct device *device,
                                     const struct device_tensor *tensor,
                                     const struct gradient *gradient) {
    TRY(check_pointer(device, "grad", gradient->dense, tensor->count));
    TRY(check_pointer(device, "rows.indices", gradient->rows.indices, gradient->rows.count));
    return check_pointer(device, "rows.values", gradient->rows.values, gradient->rows.count);
}

optim_status check_tensor_pointers(const struct device *device,
                                   const struct device_tensor *tensor) {
    TRY(check_pointer(device, "data", tensor->buffers.of[WEIGHTS], tensor->count));
    for (int buffer = FIRST_STATE; buffer < ALL_BUFFER_KINDS; buffer++)
        if (buffer_memory(tensor, buffer) && buffer_values(tensor, buffer) > 0)
            TRY(device->memory->check_state_pointer(device, buffer_name(buffer),
                                                    buffer_memory(tensor, buffer)));
    TRY(check_pointer(device, "measurement", tensor->measurement, 1));
    return check_pointer(device, "float_step", tensor->float_step, 1);
}

optim_status check_factors(const double stored[FACTORS]) {
    for (int i = 0; i < FACTORS; i++)
        if (!is_factor(stored[i]))
            return FAIL(OPTIM_ERROR_INVALID,
                        "factors[%d] is %g, but must be 0, or from 1 to under %d", i, stored[i],
                        FACTOR_LIMIT);
    return OPTIM_OK;
}

optim_status check_scalars(const struct device *device, const struct device_tensor *tensor) {
    if (!has_state(tensor) || !is_host(device))
        return OPTIM_OK;
    TRY(check_count("step", *tensor->step, INT64_MAX));
    return tensor->factors ? check_factors(tensor->factors) : OPTIM_OK;
}

optim_tensor description_of(const struct device_tensor *tensor, const struct host_tensor *host) {
    optim_tensor described = {OPTIM_TENSOR_INIT,
                              .name = host->name,
                              .data = host->global.weights,
                              .grad = host->gradient.dense,
                              .count = host->global.count,
                              .dtype = (optim_dtype)tensor->layout.weights,
                              .grad_dtype = (optim_dtype)tensor->layout.grad,
                              .master_format = (optim_master)tensor->layout.master,
                              .moment1_format = (optim_format)tensor->layout.moment1,
                              .moment2_format = (optim_format)tensor->layout.moment2,
                              .noise_key = host->noise_key,
                              .first_element = host->first_element,
                              .sparsity = (optim_sparsity)tensor->sparsity,
                              .row_width = tensor->row_width,
                              .rows = has_rows(&host->gradient) ? &host->gradient.rows : NULL,
                              .group = tensor->group,
                              .lr_scale = &tensor->lr_scale,
                              .shape = host->shape,
                              .dims = host->dims,
                              .frozen = host->frozen,
                              .step = tensor->step,
                              .float_step = tensor->float_step,
                              .measurement = tensor->measurement,
                              .offload = host->offloads ? OPTIM_OFFLOAD_ON : OPTIM_OFFLOAD_OFF,
                              .max_rows = host->max_rows,
                              .grad_sum_format = (optim_format)format_of_buffer(tensor, GRAD_SUM),
                              .factors = tensor->factors};
    FOR_EACH_STATE (kind) {
        const void *memory = buffer_memory(tensor, kind->buffer);
        memcpy((char *)&described + kind->in_tensor, &memory, sizeof memory);
    }
    return described;
}

optim_layout layout_report_of(const struct device_tensor *tensor) {
    optim_layout report = {OPTIM_LAYOUT_INIT,
                           .master_format = (optim_master)tensor->layout.master,
                           .moment1_format = (optim_format)tensor->layout.moment1,
                           .moment2_format = (optim_format)tensor->layout.moment2,
                           .grad_sum_format = (optim_format)format_of_buffer(tensor, GRAD_SUM),
                           .factors_bytes = can_have_factors(tensor) ? sizeof(double[FACTORS]) : 0};
    FOR_EACH_STATE (kind)
        *(int64_t *)((char *)&report + kind->in_layout) = (int64_t)state_bytes(tensor, kind);
    return report;
}
