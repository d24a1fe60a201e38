/* Which buffers an update uses, and how each is stored. */
#ifndef FUSED_LAYOUT_H
#define FUSED_LAYOUT_H

#include "fused/state.h"

#define AS_ENUMERATOR(name, ...) name,
enum buffer {
    /* These hold a value for each element, */
    WEIGHTS,
    GRAD,
    EACH_ELEMENT_STATE(AS_ENUMERATOR)
    /* and these a byte for each block of a moment that has bases, after its codes. */
    MOMENT1_BASES,
    MOMENT2_BASES,
    BUFFER_KINDS,
    FIRST_STATE = GRAD + 1
};

/* A tensor's other buffers, which are in no `struct buffers`, carry the numbering on. */
enum {
    LAST_BASES = BUFFER_KINDS - 1,
    EACH_HELD_STATE(AS_ENUMERATOR) EACH_ROW_STATE(AS_ENUMERATOR)
    /* These are for the tensor as a whole. */
    STEP,
    MOMENT_FACTORS,
    EACH_TENSOR_STATE(AS_ENUMERATOR) ALL_BUFFER_KINDS
};
#undef AS_ENUMERATOR

/* Two more dtypes of a gradient. */
enum {
    NO_GRAD = OPTIM_DTYPE_DEFAULT, /* there is no buffer, and every element is zero */
    CODED_GRAD = OPTIM_BF16 + 1    /* a sum in 8 bits, whose bases follow its codes */
};

/* No field has its enum's default value. A variant's loop makes this a constant. */
struct layout {
    uint8_t weights; /* an optim_dtype */
    uint8_t grad;    /* an optim_dtype, NO_GRAD or CODED_GRAD */
    uint8_t master;  /* an optim_master */
    uint8_t moment1; /* an optim_format */
    uint8_t moment2; /* an optim_format, for moment2_max too */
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

SHARED int grad_bytes(int dtype) {
    return dtype == CODED_GRAD ? 1 : dtype_bytes(dtype);
}

/* That of the arithmetic. */
SHARED uint8_t working_dtype(struct layout layout) {
    return layout.weights == OPTIM_F64 ? OPTIM_F64 : OPTIM_F32;
}

SHARED bool holds_bases(int buffer) {
    return buffer >= MOMENT1_BASES && buffer <= LAST_BASES;
}

SHARED int format_of_master(int master) {
    return format_bits(MASTER_ID(master)) ? MASTER_ID(master) : (int)OPTIM_FORMAT_NONE;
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

/* The set of formats that a moment can have. */
SHARED int formats_for(int moment) {
    return moment == MOMENT1   ? MOMENT1_FORMATS
           : moment == MOMENT2 ? MOMENT2_FORMATS
                               : MAXIMUM_FORMATS;
}

SHARED int bases_of(int moment) {
    return moment == MOMENT1 ? MOMENT1_BASES : MOMENT2_BASES;
}

/* Of one value; 0 for a buffer that the layout does not use. */
SHARED int element_bits(struct layout layout, int buffer) {
    switch (buffer) {
    case WEIGHTS:
        return 8 * dtype_bytes(layout.weights);
    case GRAD:
        return layout.grad == NO_GRAD ? 0 : 8 * grad_bytes(layout.grad);
    case MASTER:
        return format_bits(MASTER_ID(layout.master));
    case MOMENT1_BASES:
    case MOMENT2_BASES:
        return 8 * has_bases(format_of(layout, buffer));
    default: /* beside f64 weights, all is OPTIM_FORMAT_FULL or absent */
        return format_bits(format_of(layout, buffer)) << (layout.weights == OPTIM_F64);
    }
}

/* 0 for codes of under a byte too. */
SHARED int element_bytes(struct layout layout, int buffer) {
    return element_bits(layout, buffer) >> 3;
}

SHARED bool uses(struct layout layout, int buffer) {
    return element_bits(layout, buffer) != 0;
}

SHARED int64_t offset_of_element(struct layout layout, int buffer, int64_t index) {
    return offset_of_code(element_bits(layout, buffer),
                          holds_bases(buffer) ? (int64_t)((uint64_t)index / BLOCK_ELEMENTS)
                                              : index);
}

/* For elements from the start of a block on. */
SHARED int64_t bytes_of_elements(struct layout layout, int buffer, int64_t count) {
    return holds_bases(buffer) ? offset_of_element(layout, buffer, count + BLOCK_ELEMENTS - 1)
                               : bytes_of_codes(element_bits(layout, buffer), count);
}

SHARED bool is_written(struct layout layout, int buffer, bool zeroes_grad) {
    return uses(layout, buffer) && (buffer != GRAD || zeroes_grad);
}

SHARED bool has_moment_in(struct layout layout, int formats) {
    return (1 << layout.moment1 | 1 << layout.moment2) & formats;
}

SHARED bool has_blocks(struct layout layout) {
    return has_moment_in(layout, BLOCK_FORMATS);
}

SHARED bool has_compact_moments(struct layout layout) {
    return has_moment_in(layout, NOISY_FORMATS);
}

/* Whether storing a moment chooses its blocks' bases. */
SHARED bool chooses_bases(struct layout layout, int moment) {
    return has_bases(format_of(layout, moment)) && !(moment == MOMENT2 && layout.amsgrad);
}

/* Whether a buffer cannot be loaded without the next, or must be stored anew when that changes. */
SHARED bool is_coded_with_next(struct layout layout, int buffer) {
    if (buffer == MOMENT1)
        return is_one_of(layout.moment1, RELATIVE_FORMATS);
    return buffer == MOMENT2 && layout.amsgrad &&
           is_one_of(layout.moment2, RELATIVE_FORMATS | FORMATS_WITH_BASES);
}

SHARED bool is_coded_alone(struct layout layout, int buffer) {
    return !is_coded_with_next(layout, buffer - 1) && !is_coded_with_next(layout, buffer);
}

/* The first and the last of the buffers that are coded together with one. */

SHARED int first_coded_with(struct layout layout, int buffer) {
    while (is_coded_with_next(layout, buffer - 1))
        buffer--;
    return buffer;
}

SHARED int last_coded_with(struct layout layout, int buffer) {
    while (buffer < MOMENT2_MAX && is_coded_with_next(layout, buffer))
        buffer++;
    return buffer;
}

SHARED bool has_split_master(struct layout layout) {
    return layout.master == OPTIM_MASTER_SPLIT16 || layout.master == OPTIM_MASTER_SPLIT8;
}

SHARED bool has_f32_master(struct layout layout) {
    return layout.master == OPTIM_MASTER_F32 || layout.master == OPTIM_MASTER_F32_STOCHASTIC;
}

SHARED bool has_stochastic_weights(struct layout layout) {
    return layout.master == OPTIM_MASTER_STOCHASTIC || layout.master == OPTIM_MASTER_F32_STOCHASTIC;
}

SHARED bool needs_noise(struct layout layout) {
    return has_compact_moments(layout) || is_one_of(MASTER_ID(layout.master), NOISY_FORMATS);
}

SHARED bool same_layout(struct layout a, struct layout b) {
    return a.weights == b.weights && a.grad == b.grad && a.master == b.master &&
           a.moment1 == b.moment1 && a.moment2 == b.moment2 && a.amsgrad == b.amsgrad;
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
