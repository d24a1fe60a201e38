#include "core/state/kinds.h"

#define AS_KIND(name, its_field, key, format, ...)                                                 \
    {.buffer = (name),                                                                             \
     .public_name = OPTIM_##name,                                                                  \
     .field = #its_field,                                                                          \
     .suffix = "." key,                                                                            \
     .bases_suffix = "." key "_bases",                                                             \
     .in_tensor = offsetof(optim_tensor, its_field),                                               \
     .in_layout = offsetof(optim_layout, its_field##_bytes),                                       \
     .in_memory = offsetof(optim_memory, its_field),                                               \
     __VA_ARGS__},

const struct state_kind state_kinds[STATE_KINDS] = {EACH_STATE(AS_KIND)};

const struct state_kind *kind_in(int buffer) {
    if (holds_bases(buffer))
        buffer = buffer == MOMENT1_BASES ? MOMENT1 : MOMENT2;
    FOR_EACH_STATE (kind)
        if (kind->buffer == buffer)
            return kind;
    return NULL;
}

bool is_switched_on(const struct state_kind *kind, const optim_config *config) {
    /* The shift drops the sign of a -0. */
    return kind->switched_by.name && field_value(&kind->switched_by, config) << 1 != 0;
}

size_t state_bytes(const struct device_tensor *tensor, const struct state_kind *kind) {
    const bool adds_bases = ends_with_bases(kind, format_in(tensor, kind));
    return (size_t)(buffer_bytes(tensor, kind->buffer) +
                    (adds_bases ? buffer_bytes(tensor, bases_of(kind->buffer)) : 0));
}

void point_at_state(struct device_tensor *tensor, const struct state_kind *kind, void *memory) {
    switch (kind->buffer) {
#define AS_CASE(name, field, ...)                                                                  \
    case name:                                                                                     \
        tensor->field = memory;                                                                    \
        return;
        EACH_ROW_STATE(AS_CASE)
        EACH_TENSOR_STATE(AS_CASE)
        EACH_HELD_STATE(AS_CASE)
#undef AS_CASE
    default:
        break;
    }
    tensor->buffers.of[kind->buffer] = memory;
    if (kind->buffer == MOMENT1 || kind->buffer == MOMENT2)
        tensor->buffers.of[bases_of(kind->buffer)] =
            memory && has_bases(format_in(tensor, kind))
                ? (char *)memory + buffer_bytes(tensor, kind->buffer)
                : NULL;
}

const char *buffer_name(int buffer) {
    if (buffer < FIRST_STATE)
        return buffer == WEIGHTS ? "data" : "grad";
    if (!kind_in(buffer))
        return buffer == STEP ? "step" : "factors";
    return kind_in(buffer)->field;
}
