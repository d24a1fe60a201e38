/* Which buffers an update uses, and how each is stored. */
#ifndef FUSED_LAYOUT_H
#define FUSED_LAYOUT_H

#include "fused/shared.h"
#include "fused/state.h"

#define AS_ENUMERATOR(name, ...) name,
enum buffer {
    /* These hold a value for each element, */
    WEIGHTS,
    GRAD,
    EACH_ELEMENT_STATE(AS_ENUMERATOR)
    /* and these a byte for each block of an 8-bit moment, after its codes. */
    MOMENT1_BASES,
    MOMENT2_BASES,
    BUFFER_KINDS,
    FIRST_STATE = GRAD + 1
};

/* A tensor's other buffers, which are in no `struct buffers`, carry the numbering on. */
enum {
    LAST_BASES = BUFFER_KINDS - 1,
    EACH_ROW_STATE(AS_ENUMERATOR)
    /* These are for the tensor as a whole. */
    STEP,
    MOMENT_FACTORS,
    EACH_TENSOR_STATE(AS_ENUMERATOR) ALL_BUFFER_KINDS
};
#undef AS_ENUMERATOR

enum { BLOCK_ELEMENTS = OPTIM_BLOCK_ELEMENTS };

/* How many octaves of an 8-bit moment lie between its block's base and its largest value. */
enum { MOMENT1_REACH = 15, MOMENT2_REACH = 31 };

/* As a gradient's dtype: there is no buffer, and every element is zero. */
enum { NO_GRAD = OPTIM_DTYPE_DEFAULT };

/* No field has its enum's default value. A variant's loop makes this a constant. */
struct layout {
    uint8_t weights; /* an optim_dtype */
    uint8_t grad;    /* an optim_dtype, or NO_GRAD */
    uint8_t master;  /* an optim_master */
    uint8_t moment1; /* an optim_format */
    uint8_t moment2; /* an optim_format, for moment2_max too; never 8-bit under AMSGrad */
    bool amsgrad;
    /* These have no loops or kernels of their own, so same_layout leaves them out. */
    bool averages_norm;
    bool ema;
};

SHARED int dtype_bytes(int dtype) {
    if (dtype == OPTIM_F16 || dtype == OPTIM_BF16)
        return 2;
    return dtype == OPTIM_F64 ? 8 : 4;
}

/* That of the arithmetic. */
SHARED uint8_t working_dtype(struct layout layout) {
    return layout.weights == OPTIM_F64 ? OPTIM_F64 : OPTIM_F32;
}

SHARED bool holds_bases(int buffer) {
    return buffer >= MOMENT1_BASES && buffer <= LAST_BASES;
}

SHARED int format_of_master(int master) {
    if (master == OPTIM_MASTER_F32 || master == OPTIM_MASTER_F32_STOCHASTIC)
        return F32_MASTER;
    if (master == OPTIM_MASTER_SPLIT16)
        return REMAINDER16;
    return master == OPTIM_MASTER_SPLIT8 ? (int)REMAINDER8 : (int)OPTIM_FORMAT_NONE;
}

/* For a buffer of state, or the bases of one. */
SHARED int format_of(struct layout layout, int buffer) {
    switch (buffer) {
#define AS_CASE(name, field, key, format, ...)                                                     \
    case name:                                                                                     \
        return format;
        EACH_ELEMENT_STATE(AS_CASE)
#undef AS_CASE
    default:
        return buffer == MOMENT1_BASES ? layout.moment1 : layout.moment2;
    }
}

/* `dtype` is that of the arithmetic. A switch would become a jump table in the general loop. */
SHARED int format_bytes(int format, int dtype) {
    if (format == OPTIM_FORMAT_FULL)
        return dtype_bytes(dtype);
    return 8 * (format >= STEP_COUNTS) + 4 * (format == F32_MASTER) +
           2 * (format == OPTIM_FORMAT_BF16 || format == REMAINDER16) +
           (format == OPTIM_FORMAT_8BIT || format == REMAINDER8);
}

SHARED int bases_of(int moment) {
    return moment == MOMENT1 ? MOMENT1_BASES : MOMENT2_BASES;
}

/* The bytes of one value; 0 for a buffer that the layout does not use. */
SHARED int element_bytes(struct layout layout, int buffer) {
    switch (buffer) {
    case WEIGHTS:
        return dtype_bytes(layout.weights);
    case GRAD:
        return layout.grad == NO_GRAD ? 0 : dtype_bytes(layout.grad);
    case MOMENT1_BASES:
    case MOMENT2_BASES:
        return format_of(layout, buffer) == OPTIM_FORMAT_8BIT;
    default:
        return format_bytes(format_of(layout, buffer), working_dtype(layout));
    }
}

SHARED bool uses(struct layout layout, int buffer) {
    return element_bytes(layout, buffer) != 0;
}

SHARED int64_t offset_of_element(struct layout layout, int buffer, int64_t index) {
    return (holds_bases(buffer) ? (int64_t)((uint64_t)index / BLOCK_ELEMENTS) : index) *
           element_bytes(layout, buffer);
}

/* For elements from the start of a block on. */
SHARED int64_t bytes_of_elements(struct layout layout, int buffer, int64_t count) {
    return offset_of_element(layout, buffer,
                             holds_bases(buffer) ? count + BLOCK_ELEMENTS - 1 : count);
}

SHARED bool is_written(struct layout layout, int buffer, bool zeroes_grad) {
    return uses(layout, buffer) && (buffer != GRAD || zeroes_grad);
}

SHARED bool has_blocks(struct layout layout) {
    return layout.moment1 == OPTIM_FORMAT_8BIT || layout.moment2 == OPTIM_FORMAT_8BIT;
}

SHARED bool has_compact_moments(struct layout layout) {
    return has_blocks(layout) || layout.moment1 == OPTIM_FORMAT_BF16 ||
           layout.moment2 == OPTIM_FORMAT_BF16;
}

SHARED bool has_split_master(struct layout layout) {
    return layout.master == OPTIM_MASTER_SPLIT16 || layout.master == OPTIM_MASTER_SPLIT8;
}

SHARED bool has_f32_master(struct layout layout) {
    return format_of_master(layout.master) == F32_MASTER;
}

SHARED bool has_stochastic_weights(struct layout layout) {
    return layout.master == OPTIM_MASTER_STOCHASTIC || layout.master == OPTIM_MASTER_F32_STOCHASTIC;
}

SHARED bool needs_noise(struct layout layout) {
    return has_compact_moments(layout) || layout.master == OPTIM_MASTER_SPLIT8 ||
           has_stochastic_weights(layout);
}

SHARED bool same_layout(struct layout a, struct layout b) {
    return a.weights == b.weights && a.grad == b.grad && a.master == b.master &&
           a.moment1 == b.moment1 && a.moment2 == b.moment2 && a.amsgrad == b.amsgrad;
}

/* One outlier would hold a block's maximum up for good, far above what 8 bits reach from there. */
SHARED uint8_t moment2_format_under(bool amsgrad, int format) {
    return (uint8_t)(amsgrad && format == OPTIM_FORMAT_8BIT ? (int)OPTIM_FORMAT_BF16 : format);
}

/* Weights and gradient of one dtype, and moments of one format. */
SHARED struct layout uniform_layout(int dtype, int master, int moments, bool amsgrad) {
    const struct layout layout = {(uint8_t)dtype,
                                  (uint8_t)dtype,
                                  (uint8_t)master,
                                  (uint8_t)moments,
                                  moment2_format_under(amsgrad, moments),
                                  amsgrad,
                                  false,
                                  false};
    return layout;
}

/* For code that reads nothing but a gradient. */
SHARED struct layout layout_of_grad(int dtype) {
    return uniform_layout(dtype, OPTIM_MASTER_NONE, OPTIM_FORMAT_FULL, false);
}

#endif
