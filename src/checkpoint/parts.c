#include "checkpoint/parts.h"

const char *suffix_of(int buffer) {
    if (buffer < FIRST_STATE)
        return buffer == WEIGHTS ? "" : NULL;
    if (!kind_in(buffer))
        return buffer == STEP ? ".step" : ".factors";
    return holds_bases(buffer) ? kind_in(buffer)->bases_suffix : kind_in(buffer)->suffix;
}

enum { DTYPE_NONE = OTHER_DTYPE, DTYPE_F32 = OPTIM_F32, DTYPE_F64, DTYPE_F16, DTYPE_BF16 };

#define AS_DTYPE(id, name, bits, dtype, ...) [id] = DTYPE_##dtype,
static const int dtype_of_format[FORMAT_COUNT] = {EACH_FORMAT(AS_DTYPE)};

static int dtype_of(const struct device_tensor *tensor, int buffer) {
    if (buffer == WEIGHTS)
        return tensor->layout.weights;
    if (!kind_in(buffer))
        return buffer == STEP ? (int)DTYPE_I64 : (int)OPTIM_F64;
    const int format = format_in(tensor, kind_in(buffer));
    return format == OPTIM_FORMAT_FULL ? working_dtype(tensor->layout) : dtype_of_format[format];
}

bool can_hold(int buffer, int format, int dtype) {
    if (buffer == WEIGHTS || buffer == STEP)
        return is_real(dtype) || (buffer == STEP && (dtype == DTYPE_I64 || dtype == DTYPE_I32));
    if (buffer == MOMENT_FACTORS)
        return dtype == OPTIM_F64;
    if (holds_bases(buffer))
        return dtype == DTYPE_U8;
    if (dtype == OTHER_DTYPE || !is_one_of(format, kind_in(buffer)->loads_from))
        return false;
    return format == OPTIM_FORMAT_FULL ? is_real(dtype) : dtype == dtype_of_format[format];
}

int format_by_dtype(int buffer, int dtype) {
    if (buffer == MASTER)
        return MASTER_ID(dtype == DTYPE_I16  ? OPTIM_MASTER_SPLIT16
                         : dtype == DTYPE_I8 ? OPTIM_MASTER_SPLIT8
                                             : OPTIM_MASTER_F32);
    if (!is_elementwise(buffer))
        return buffer == ROW_STEPS ? STEP_COUNTS : DOUBLES;
    if (buffer <= MOMENT2 && dtype == DTYPE_U8)
        return OPTIM_FORMAT_8BIT;
    return buffer <= MOMENT2_MAX && dtype == OPTIM_BF16 ? OPTIM_FORMAT_BF16 : OPTIM_FORMAT_FULL;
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
    if (!is_saved(buffer) || (buffer != WEIGHTS && !has_state(tensor)) ||
        value_bits(tensor, buffer) == 0)
        return (struct part){.dtype = OTHER_DTYPE};
    return (struct part){buffer_memory(tensor, buffer), buffer_values(tensor, buffer),
                         dtype_of(tensor, buffer), value_bits(tensor, buffer)};
}

const char *key_of(const optim_optimizer *opt, int32_t slot, struct digits *digits) {
    return host_tensor_at(opt, slot)->name
               ? host_tensor_at(opt, slot)->name
               : in_decimal((uint64_t)host_tensor_at(opt, slot)->id, digits);
}
