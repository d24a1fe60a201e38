/* The table of state: a row for each kind of buffer that a tensor can have beside its step count.
 * Allocation, checks, the memory report, checkpoints, sharding and the Python package all walk it.
 *
 * X(NAME, field, key, format, ...) has:
 *     NAME     an `enum buffer`; OPTIM_NAME is the optim_state
 *     field    in optim_tensor and optim_memory, and before _bytes in optim_layout
 *     key      in a checkpoint, and in the drop-in's state
 *     format   its row in fused/formats/table.h; OPTIM_FORMAT_NONE if it has none
 * and then the other fields of `struct state_kind`, which core/state/kinds.h explains. */
#ifndef FUSED_STATE_H
#define FUSED_STATE_H

#include "fused/formats/table.h"

/* clang-format off */

/* These have a value for each element, and their format is an expression of `layout`. */
#define EACH_ELEMENT_STATE(X)                                                                      \
    X(MOMENT1, moment1, "exp_avg", layout.moment1,                                                 \
      .loads_from = MOMENT1_FORMATS, .starts_as = ZEROS,                                           \
      .if_absent = STARTS_IF_FILE_IS_OURS)                                                         \
    X(MOMENT2, moment2, "exp_avg_sq", layout.moment2,                                              \
      .loads_from = MOMENT2_FORMATS, .starts_as = ZEROS,                                           \
      .if_absent = LOAD_FAILS)                                                                     \
    X(MOMENT2_MAX, moment2_max, "max_exp_avg_sq",                                                  \
      layout.amsgrad ? layout.moment2 : (int)OPTIM_FORMAT_NONE,                                    \
      .loads_from = MAXIMUM_FORMATS, .starts_as = MOMENT2,                                         \
      .if_absent = STARTS_ON_REQUEST, .switched_by = FIELD(optim_config, amsgrad, FLAG))           \
    X(MASTER, master, "master", format_of_master(layout.master),                                   \
      .loads_from = MASTER_FORMATS, .starts_as = ZEROS,                                            \
      .if_absent = STARTS_ALWAYS)                                                                  \
    X(EMA, ema, "ema_weights", layout.ema ? (int)OPTIM_FORMAT_FULL : (int)OPTIM_FORMAT_NONE,       \
      .loads_from = 1 << OPTIM_FORMAT_FULL, .starts_as = ZEROS,                                    \
      .if_absent = STARTS_ALWAYS, .switched_by = FIELD(optim_config, ema_decay, REAL))

/* These have a value for each row, and their format is an expression of `tensor`. */
#define EACH_ROW_STATE(X)                                                                          \
    X(ROW_STEPS, row_steps, "row_steps",                                                           \
      tensor->sparsity == OPTIM_SPARSE_LAZY_PER_ROW ? STEP_COUNTS : OPTIM_FORMAT_NONE,             \
      .loads_from = 1 << STEP_COUNTS, .starts_as = ZEROS,                                          \
      .if_absent = LOAD_FAILS)                                                                     \
    X(EMA_STAMPS, ema_stamps, "ema_stamps",                                                        \
      tensor->layout.ema && tensor->stamps_rows ? DOUBLES : OPTIM_FORMAT_NONE,                     \
      .loads_from = 1 << DOUBLES, .starts_as = ZEROS,                                              \
      .if_absent = STARTS_ALWAYS, .switched_by = FIELD(optim_config, ema_decay, REAL))

/* These have a value or two for the whole tensor, and are never offloaded. */
#define EACH_TENSOR_STATE(X)                                                                       \
    X(NORM_AVERAGE, norm_average, "norm_average",                                                  \
      tensor->layout.averages_norm ? DOUBLES : OPTIM_FORMAT_NONE,                                  \
      .loads_from = 1 << DOUBLES, .starts_as = ZEROS,                                              \
      .if_absent = STARTS_ALWAYS, .switched_by = FIELD(optim_config, max_norm_ratio, REAL))        \
    X(EMA_CLOCK, ema_clock, "ema_clock",                                                           \
      tensor->layout.ema && tensor->stamps_rows ? DOUBLES : OPTIM_FORMAT_NONE,                     \
      .loads_from = 1 << DOUBLES, .starts_as = ZEROS,                                              \
      .if_absent = STARTS_ALWAYS, .switched_by = FIELD(optim_config, ema_decay, REAL))

/* This has a value for each element, but an update takes it as its gradient. No checkpoint has it. */
#define EACH_HELD_STATE(X)                                                                         \
    X(GRAD_SUM, grad_sum, "grad_sum",                                                              \
      holds_grad(tensor) ? tensor->grad_sum_format : OPTIM_FORMAT_NONE,                            \
      .starts_as = ZEROS, .if_absent = STARTS_ALWAYS)

/* clang-format on */

#define EACH_STATE(X)                                                                              \
    EACH_ELEMENT_STATE(X) EACH_ROW_STATE(X) EACH_TENSOR_STATE(X) EACH_HELD_STATE(X)

#endif
