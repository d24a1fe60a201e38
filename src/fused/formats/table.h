/* The table of formats: a row for each way to store a buffer of state. Sizes, checks, checkpoints,
 * resizing and both backends' general loops take all that they know of a format from here.
 * docs/architecture.md says how to add one, and docs/formats.md defines their bits.
 *
 * Every row starts as X(id, name, bits, dtype, block, traits):
 *     name     in a checkpoint, in messages and in Python
 *     bits     of one element's code: 0, 4, 8, 16, 32 or 64
 *     dtype    of its entry in a checkpoint
 *     block    how many elements are stored together: 1 or BLOCK_ELEMENTS
 *     traits   any of `enum format_trait` */
#ifndef FUSED_FORMATS_TABLE_H
#define FUSED_FORMATS_TABLE_H

#include "fused/shared.h"

enum { BLOCK_ELEMENTS = OPTIM_BLOCK_ELEMENTS };

enum format_trait {
    /* It is rounded stochastically. A moment that is counts as compact. */
    NOISY = 1,
    /* A byte for each block follows the codes. v and its maximum share theirs, which the maximum
     * chooses. */
    BASES = 2,
    /* What is stored is the moment times a factor; see fused/factors.h. */
    FACTOR = 4,
    /* It is coded together with the next moment: m with the stored v, v with the stored maximum. */
    RELATIVE = 8,
    /* It cannot hold the other moment. */
    FOR_M = 16,
    FOR_V = 32
};

/* A moment's id is its optim_format. The other ids follow those. */
enum { FIRST_MASTER = 16, STEP_COUNTS = 28, DOUBLES, FORMAT_COUNT };
#define MASTER_ID(master) (FIRST_MASTER + (int)(master))

/* clang-format off */

/* These go on with the format that v and its maximum have in its place under AMSGrad, and then with
 * the format's load, base and store. */
#define EACH_MOMENT_FORMAT(X)                                                                      \
    X(OPTIM_FORMAT_FULL, "full", 32, F32, 1, 0,                                                    \
      OPTIM_FORMAT_FULL, load_full, no_base, store_full)                                           \
    X(OPTIM_FORMAT_BF16, "bf16", 16, BF16, 1, NOISY,                                               \
      OPTIM_FORMAT_BF16, load_bf16, no_base, store_bf16)                                           \
    X(OPTIM_FORMAT_8BIT, "8bit", 8, U8, BLOCK_ELEMENTS, NOISY | BASES | FACTOR,                    \
      OPTIM_FORMAT_8BIT_AMSGRAD, load_8bit, base_8bit, store_8bit)                                 \
    X(OPTIM_FORMAT_4BIT, "4bit", 4, U8, BLOCK_ELEMENTS, NOISY | BASES | FACTOR | RELATIVE,         \
      OPTIM_FORMAT_8BIT_AMSGRAD, load_4bit, base_4bit, store_4bit)                                 \
    X(OPTIM_FORMAT_8BIT_LINEAR, "8bit_linear", 8, U8, BLOCK_ELEMENTS,                              \
      NOISY | BASES | FACTOR | RELATIVE | FOR_M,                                                   \
      OPTIM_FORMAT_8BIT_AMSGRAD, load_8bit_linear, base_8bit_linear, store_8bit_linear)            \
    X(OPTIM_FORMAT_8BIT_AMSGRAD, "8bit_amsgrad", 8, U8, BLOCK_ELEMENTS,                            \
      NOISY | BASES | RELATIVE | FOR_V,                                                            \
      OPTIM_FORMAT_8BIT_AMSGRAD, load_8bit_amsgrad, base_8bit_amsgrad, store_8bit_amsgrad)

/* These go on with whether f16 weights can take it, as bf16 ones can, and then with the load and the
 * store of the weights together with their master. */
#define EACH_MASTER_FORMAT(X)                                                                      \
    X(MASTER_ID(OPTIM_MASTER_NONE), "none", 0, NONE, 1, 0,                                         \
      true, load_alone, store_nearest)                                                             \
    X(MASTER_ID(OPTIM_MASTER_STOCHASTIC), "stochastic", 0, NONE, 1, NOISY,                         \
      false, load_alone, store_stochastic)                                                         \
    X(MASTER_ID(OPTIM_MASTER_F32), "f32", 32, F32, 1, 0,                                           \
      true, load_f32_master, store_f32_master)                                                     \
    X(MASTER_ID(OPTIM_MASTER_F32_STOCHASTIC), "f32_stochastic", 32, F32, 1, NOISY,                 \
      false, load_f32_stochastic, store_f32_stochastic)                                            \
    X(MASTER_ID(OPTIM_MASTER_SPLIT16), "split16", 16, I16, 1, 0,                                   \
      false, load_split16, store_split16)                                                          \
    X(MASTER_ID(OPTIM_MASTER_SPLIT8), "split8", 8, I8, 1, NOISY,                                   \
      false, load_split8, store_split8)

/* State that no lane loads. */
#define EACH_NUMBER_FORMAT(X)                                                                      \
    X(STEP_COUNTS, "i64", 64, I64, 1, 0, )                                                         \
    X(DOUBLES, "f64", 64, F64, 1, 0, )

/* clang-format on */

#define EACH_FORMAT(X) EACH_MOMENT_FORMAT(X) EACH_MASTER_FORMAT(X) EACH_NUMBER_FORMAT(X)

/* The columns are packed into constants, so that a kernel looks a format up without a load, and a
 * variant without any code. OPTIM_FORMAT_NONE has no row: it has no bits and no traits. */

// NOLINTBEGIN(bugprone-macro-parentheses): each is one more term of a sum
#define IF_LISTED(id, ...) | 1 << (id)
#define IF_BLOCKS(id, name, bits, dtype, block, ...) | ((block) > 1) << (id)
#define IF_NOISY(id, name, bits, dtype, block, traits, ...) | !!(NOISY & (traits)) << (id)
#define IF_BASES(id, name, bits, dtype, block, traits, ...) | !!(BASES & (traits)) << (id)
#define IF_FACTOR(id, name, bits, dtype, block, traits, ...) | !!(FACTOR & (traits)) << (id)
#define IF_RELATIVE(id, name, bits, dtype, block, traits, ...) | !!(RELATIVE & (traits)) << (id)
#define UNLESS_FOR_V(id, name, bits, dtype, block, traits, ...) | !(FOR_V & (traits)) << (id)
#define UNLESS_FOR_M(id, name, bits, dtype, block, traits, ...) | !(FOR_M & (traits)) << (id)
#define IF_UNDER_AMSGRAD(id, name, bits, dtype, block, traits, format, ...) | 1 << (format)
#define IF_FOR_F16(id, name, bits, dtype, block, traits, for_f16, ...) | (for_f16) << (id)
#define AMSGRAD_CELL(id, name, bits, dtype, block, traits, format, ...)                            \
    | (uint64_t)(format) << 4 * (id)
#define BITS_CELL(id, name, bits, ...)                                                             \
    | (uint64_t)(((bits) > 0) + ((bits) > 4) + ((bits) > 8) + ((bits) > 16) + ((bits) > 32))       \
            << (id) % FIRST_MASTER * 4
// NOLINTEND(bugprone-macro-parentheses)

/* Sets of formats, a bit for each. */
enum {
    MOMENT_FORMATS = 0 EACH_MOMENT_FORMAT(IF_LISTED),
    MOMENT1_FORMATS = 0 EACH_MOMENT_FORMAT(UNLESS_FOR_V),
    MOMENT2_FORMATS = 0 EACH_MOMENT_FORMAT(UNLESS_FOR_M),
    MAXIMUM_FORMATS = 0 EACH_MOMENT_FORMAT(IF_UNDER_AMSGRAD),
    MASTER_FORMATS = 0 EACH_MASTER_FORMAT(IF_LISTED),
    F16_MASTERS = 0 EACH_MASTER_FORMAT(IF_FOR_F16),
    BLOCK_FORMATS = 0 EACH_FORMAT(IF_BLOCKS),
    NOISY_FORMATS = 0 EACH_FORMAT(IF_NOISY),
    FORMATS_WITH_BASES = 0 EACH_FORMAT(IF_BASES),
    FORMATS_WITH_FACTORS = 0 EACH_FORMAT(IF_FACTOR),
    RELATIVE_FORMATS = 0 EACH_FORMAT(IF_RELATIVE)
};

SHARED bool is_one_of(int format, int set) {
    return set >> format & 1;
}

SHARED bool has_bases(int format) {
    return is_one_of(format, FORMATS_WITH_BASES);
}

SHARED int format_bits(int format) {
    const uint64_t cells = format < FIRST_MASTER ? 0 EACH_MOMENT_FORMAT(BITS_CELL)
                                                 : 0 EACH_MASTER_FORMAT(BITS_CELL)
                                                       EACH_NUMBER_FORMAT(BITS_CELL);
    return (2 << (cells >> (unsigned)format % FIRST_MASTER * 4 & 15)) & ~3;
}

SHARED uint8_t moment2_format_under(bool amsgrad, int format) {
    const uint64_t cells = 0 EACH_MOMENT_FORMAT(AMSGRAD_CELL);
    return (uint8_t)(amsgrad ? (int)(cells >> 4 * format & 15) : format);
}

SHARED bool is_half_byte(int bits) {
    return bits == 4;
}

/* The whole bytes before an element's code, and the bytes that hold so many codes. */

SHARED int64_t offset_of_code(int bits, int64_t index) {
    return is_half_byte(bits) ? index >> 1 : index * (bits >> 3);
}

SHARED int64_t bytes_of_codes(int bits, int64_t count) {
    return offset_of_code(bits, count + is_half_byte(bits));
}

#endif
