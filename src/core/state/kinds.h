/* The rows of fused/state.h, and what they say of a tensor's buffers. */
#ifndef CORE_STATE_KINDS_H
#define CORE_STATE_KINDS_H

#include "core/fields.h"
#include "fused/ema.h"
#include "fused/factors.h"
#include "fused/grad_sum.h"
#include "fused/rows.h"

enum { ZEROS = -1 };

enum absence {
    LOAD_FAILS,
    STARTS_IF_FILE_IS_OURS, /* which lacks it only if the saved tensor had none */
    STARTS_ON_REQUEST,      /* by the load option maximum_from_moment2, which the error names */
    STARTS_ALWAYS
};

struct state_kind {
    int buffer;
    optim_state public_name;
    const char *field;
    const char *suffix, *bases_suffix;      /* of its entries in a checkpoint */
    size_t in_tensor, in_layout, in_memory; /* the offsets of its fields in the public structs */

    int loads_from;           /* the set of formats that a checkpoint may have it in */
    int starts_as;            /* ZEROS, or an earlier kind that has the same format */
    enum absence if_absent;   /* from a checkpoint, when the tensor has it */
    struct field switched_by; /* in optim_config, if it can come and go during a run */
};

#define AS_ROW_NUMBER(name, ...) ROW_OF_##name,
enum { EACH_STATE(AS_ROW_NUMBER) STATE_KINDS };
#undef AS_ROW_NUMBER

extern const struct state_kind state_kinds[STATE_KINDS];

#define FOR_EACH_STATE(kind)                                                                       \
    for (const struct state_kind *(kind) = state_kinds; (kind) < state_kinds + STATE_KINDS;        \
         (kind)++)

/* A moment is then written after any that it is coded together with. */
#define FOR_EACH_STATE_BACKWARDS(kind)                                                             \
    for (const struct state_kind *(kind) = state_kinds + STATE_KINDS;                              \
         (kind) > state_kinds && (kind)--;)

static inline int row_of(const struct state_kind *kind) {
    return (int)(kind - state_kinds);
}

/* The kind that a buffer holds, or holds the bases of. NULL for any other buffer. */
const struct state_kind *kind_in(int buffer);

/* Whether a config asks for a kind that can come and go. */
bool is_switched_on(const struct state_kind *kind, const optim_config *config);

/* These tell what a tensor has or would have, whether or not its state has been allocated. */
SHARED int format_of_buffer(const struct device_tensor *tensor, int buffer) {
    switch (buffer) {
#define AS_CASE(name, field, key, format, ...)                                                     \
    case name:                                                                                     \
        return format;
        EACH_ROW_STATE(AS_CASE)
        EACH_TENSOR_STATE(AS_CASE)
        EACH_HELD_STATE(AS_CASE)
#undef AS_CASE
    default:
        return format_of(tensor->layout, buffer);
    }
}

static inline int format_in(const struct device_tensor *tensor, const struct state_kind *kind) {
    return format_of_buffer(tensor, kind->buffer);
}

static inline bool has_kind(const struct device_tensor *tensor, const struct state_kind *kind) {
    return format_in(tensor, kind) != OPTIM_FORMAT_NONE;
}

/* Whether its buffer ends with the bases of its blocks, as a buffer of their own. The maximum has
 * those of v, and a sum's count among its values. */
static inline bool ends_with_bases(const struct state_kind *kind, int format) {
    return kind->buffer <= MOMENT2 && has_bases(format);
}

/* With the bases that follow a moment's codes. */
size_t state_bytes(const struct device_tensor *tensor, const struct state_kind *kind);

void point_at_state(struct device_tensor *tensor, const struct state_kind *kind, void *memory);

/* -- For any buffer below ALL_BUFFER_KINDS. The kernel calls ask these for each tensor at each
 * step, so they are inline. */

/* The field of optim_tensor that holds it. */
const char *buffer_name(int buffer);

SHARED char *buffer_memory(const struct device_tensor *tensor, int buffer) {
    if (buffer < BUFFER_KINDS)
        return tensor->buffers.of[buffer];
    if (buffer == MOMENT_FACTORS)
        return (char *)tensor->factors;
    if (buffer == GRAD_SUM)
        return tensor->grad_sum;
    if (buffer == NORM_AVERAGE)
        return (char *)tensor->norm_average;
    if (buffer == EMA_STAMPS || buffer == EMA_CLOCK)
        return (char *)(buffer == EMA_CLOCK ? tensor->ema_clock : tensor->ema_stamps);
    return (char *)(buffer == STEP ? tensor->step : tensor->row_steps);
}

/* Whether it is for the tensor as a whole, so that every rank has a copy. */
static inline bool is_replicated(int buffer) {
    return buffer >= STEP;
}

/* Whether it has a value for each element, and so the tensor's shape. */
static inline bool is_elementwise(int buffer) {
    return buffer < MOMENT1_BASES;
}

/* The values that it has or would have, and the bits of one; 0 if the tensor has no use for it. */
SHARED int64_t buffer_values(const struct device_tensor *tensor, int buffer) {
    if (is_elementwise(buffer))
        return tensor->count;
    if (holds_bases(buffer))
        return divide_up(tensor->count, BLOCK_ELEMENTS);
    if (buffer == GRAD_SUM)
        return tensor->count +
               (has_bases(tensor->grad_sum_format) ? divide_up(tensor->count, BLOCK_ELEMENTS) : 0);
    if (is_replicated(buffer))
        return buffer == STEP || buffer == EMA_CLOCK ? 1 : 2;
    return row_count_of(tensor);
}

SHARED int value_bits(const struct device_tensor *tensor, int buffer) {
    if (buffer < BUFFER_KINDS)
        return element_bits(tensor->layout, buffer);
    if (buffer == GRAD_SUM)
        return holds_grad(tensor) ? 8 * grad_bytes(sum_dtype_of(tensor)) : 0;
    if (buffer == MOMENT_FACTORS)
        return tensor->factors ? format_bits(DOUBLES) : 0;
    return format_bits(buffer == STEP ? STEP_COUNTS : format_of_buffer(tensor, buffer));
}

SHARED int64_t buffer_bytes(const struct device_tensor *tensor, int buffer) {
    const int bits = value_bits(tensor, buffer);
    return bits ? bytes_of_codes(bits, buffer_values(tensor, buffer)) : 0;
}

/* A tensor that has always been frozen has none. */
static inline bool has_state(const struct device_tensor *tensor) {
    return tensor->step != NULL;
}

static inline bool has_ema(const struct device_tensor *tensor) {
    return tensor->layout.ema && has_state(tensor);
}

#endif
