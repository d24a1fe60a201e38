#include "checkpoint/parts.h"

#include <inttypes.h>
#include <stdio.h>

const char *suffix_of(int buffer) {
    if (buffer < FIRST_STATE)
        return buffer == WEIGHTS ? "" : NULL;
    if (!kind_in(buffer))
        return buffer == STEP ? ".step" : ".factors";
    return holds_bases(buffer) ? kind_in(buffer)->bases_suffix : kind_in(buffer)->suffix;
}

/* OPTIM_FORMAT_FULL takes the dtype of the arithmetic. */
static const int dtype_of_format[] = {[OPTIM_FORMAT_BF16] = OPTIM_BF16,
                                      [OPTIM_FORMAT_8BIT] = DTYPE_U8,
                                      [F32_MASTER] = OPTIM_F32,
                                      [REMAINDER16] = DTYPE_I16,
                                      [REMAINDER8] = DTYPE_I8,
                                      [STEP_COUNTS] = DTYPE_I64,
                                      [DOUBLES] = OPTIM_F64};

static int dtype_of(const struct device_tensor *tensor, int buffer) {
    if (buffer == WEIGHTS)
        return tensor->layout.weights;
    if (!kind_in(buffer))
        return buffer == STEP ? (int)DTYPE_I64 : (int)OPTIM_F64;
    const int format = format_in(tensor, kind_in(buffer));
    return format == OPTIM_FORMAT_FULL ? working_dtype(tensor->layout) : dtype_of_format[format];
}

bool can_hold(int buffer, int dtype) {
    if (buffer == WEIGHTS || buffer == STEP)
        return is_real(dtype) || (buffer == STEP && (dtype == DTYPE_I64 || dtype == DTYPE_I32));
    if (buffer == MOMENT_FACTORS)
        return dtype == OPTIM_F64;
    if (holds_bases(buffer))
        return dtype == DTYPE_U8;
    const unsigned formats = kind_in(buffer)->loads_from;
    for (size_t format = 0; format < sizeof dtype_of_format / sizeof *dtype_of_format; format++)
        if (formats >> format & 1 && dtype_of_format[format] == dtype && dtype != OTHER_DTYPE)
            return true;
    return formats & PLAIN_FORMATS && is_real(dtype);
}

struct shard shard_of_part(const optim_optimizer *opt, int32_t slot, int buffer, int32_t rank) {
    if (is_replicated(buffer))
        return (struct shard){0, rank == 0 ? buffer_values(tensor_at(opt, slot), buffer) : 0};
    const struct shard elements = shard_of(opt, slot, rank);
    struct device_tensor before = *tensor_at(opt, slot), within = before;
    before.count = elements.first;
    within.count = elements.count;
    return (struct shard){buffer_values(&before, buffer), buffer_values(&within, buffer)};
}

struct part part_of(const struct device_tensor *tensor, int buffer) {
    if (buffer == GRAD || (buffer != WEIGHTS && !has_state(tensor)) ||
        value_bytes(tensor, buffer) == 0)
        return (struct part){.dtype = OTHER_DTYPE};
    return (struct part){buffer_memory(tensor, buffer), buffer_values(tensor, buffer),
                         dtype_of(tensor, buffer)};
}

const char *in_decimal(int64_t number, struct digits *digits) {
    (void)snprintf(digits->text, sizeof digits->text, "%" PRId64, number);
    return digits->text;
}

const char *key_of(const optim_optimizer *opt, int32_t slot, struct digits *digits) {
    return host_tensor_at(opt, slot)->name ? host_tensor_at(opt, slot)->name
                                           : in_decimal(host_tensor_at(opt, slot)->id, digits);
}
