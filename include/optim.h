/* liboptim: Adam and AdamW, with AMSGrad.
 *
 * Part 1 is the optimizer, which owns its state: use it from a training loop.
 * Part 2 is the context, which says where and how the work runs.
 * Part 3 is the kernels, which own nothing: use them from a framework.
 * Part 4 shards an optimizer across processes or GPUs. Start from optim_mpi.h or optim_nccl.h.
 *
 * Rules for every call:
 *  - A call that can fail returns a status, and optim_last_error() says why. After a failure
 *    nothing has changed, unless the status is DEVICE, TRANSPORT or PARTLY_LOADED, or a save has
 *    given some bytes to your callback. The library never prints, exits or aborts.
 *  - A struct starts with its own size, for output too. Write `= {OPTIM_..._INIT, .field = ...}`
 *    or `= OPTIM_..._DEFAULTS`, or zero it and set `size`. Any other size is refused.
 *  - The shared library gets a new SONAME whenever a struct, an enum or a function changes. So a
 *    program keeps the library that it was built with, until you compile it again.
 *  - Structs, names and shapes are read during the call and may go away after it. Buffers stay
 *    yours, and must live for as long as they are registered.
 *  - Buffers are in the memory of the context's device. On a GPU, steps and changes to settings are
 *    queued on the context's stream and return at once; calls that allocate, free or copy wait.
 *  - One thread at a time may use a handle. Different handles are independent.
 */
#ifndef OPTIM_H
#define OPTIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define OPTIM_VERSION_MAJOR 0
#define OPTIM_VERSION_MINOR 3
#define OPTIM_VERSION_PATCH 0

#if defined(__GNUC__)
#define OPTIM_API __attribute__((visibility("default")))
#else
#define OPTIM_API
#endif

/* A _DEFAULTS macro is a whole initializer. Inside braces of your own it would leave the other
 * fields zero, and the designator makes that an error in C, as it is in C++. */
#ifdef __cplusplus
#define OPTIM_FIRST_FIELD_(type) sizeof(type)
#else
#define OPTIM_FIRST_FIELD_(type) .size = sizeof(type)
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum optim_status {
    OPTIM_OK = 0,
    OPTIM_ERROR_INVALID = 1,        /* an argument or a field has a value that is not allowed */
    OPTIM_ERROR_OVERLAP = 2,        /* a buffer that a step writes overlaps another buffer */
    OPTIM_ERROR_NOT_FOUND = 3,      /* no such tensor, group or buffer */
    OPTIM_ERROR_OUT_OF_MEMORY = 4,  /* an allocation failed */
    OPTIM_ERROR_UNSUPPORTED = 5,    /* valid, but not on this machine or in this combination */
    OPTIM_ERROR_NOT_BUILT = 6,      /* the library was built without that backend */
    OPTIM_ERROR_NO_DRIVER = 7,      /* there is no GPU driver, or it is too old */
    OPTIM_ERROR_NO_DEVICE = 8,      /* there is no such GPU */
    OPTIM_ERROR_DEVICE = 9,         /* the GPU's runtime failed; the call may be partly done */
    OPTIM_ERROR_IN_GRAPH = 10,      /* not allowed during capture, or while a graph holds a step */
    OPTIM_ERROR_IO = 11,            /* a checkpoint could not be read or written */
    OPTIM_ERROR_BAD_FILE = 12,      /* a checkpoint is truncated, damaged or not safetensors */
    OPTIM_ERROR_MISMATCH = 13,      /* a sound checkpoint does not fit, or ranks disagree */
    OPTIM_ERROR_PARTLY_LOADED = 14, /* a load broke off; no step or save until one succeeds */
    OPTIM_ERROR_TRANSPORT = 15      /* ranks cannot reach each other; the call may be partly done */
} optim_status;

/* The cause of this thread's latest failure, with the tensor, the field and the value. Never NULL.
 * The text lasts until the thread's next failure. */
OPTIM_API const char *optim_last_error(void);

/* The name of the constant, such as "OPTIM_ERROR_OVERLAP". */
OPTIM_API const char *optim_status_name(optim_status status);

/* The version of the library that is running, as "major.minor.patch". */
OPTIM_API const char *optim_version(void);

/* ---- Part 1: the optimizer ------------------------------------------------------------------ */

typedef struct optim_optimizer optim_optimizer;
typedef struct optim_context optim_context;

/* How 16-bit weights keep updates that are too small for them. Like all state, a master starts as
 * zeros, which stand for the weights as they are. A weight that you overwrite between steps wins
 * over an f32 master, and keeps at most half a rounding step of an old remainder. */
typedef enum optim_master {
    OPTIM_MASTER_DEFAULT = 0, /* SPLIT16 for bf16 weights, F32 for f16, NONE for others */
    OPTIM_MASTER_NONE = 1,    /* round to nearest, and lose them */
    OPTIM_MASTER_F32 = 2,     /* an f32 copy, written back in the same pass */
    /* For bf16 only: */
    OPTIM_MASTER_SPLIT16 = 3,    /* a 2-byte remainder, which gives exactly the f32 copy's values */
    OPTIM_MASTER_SPLIT8 = 4,     /* a 1-byte remainder, rounded stochastically */
    OPTIM_MASTER_STOCHASTIC = 5, /* no master; the weights are rounded stochastically */
    /* An f32 copy, from which the weights are rounded stochastically, as in llm.c. The copy is
     * kept if the weight is one of the two bf16 values next to it. OPTIM_MASTER_F32 keeps it only
     * if the weight is the nearer one. */
    OPTIM_MASTER_F32_STOCHASTIC = 6
} optim_master;

/* How a moment or a sum of gradients is stored. moment2_max has the format of moment2. */
typedef enum optim_format {
    OPTIM_FORMAT_DEFAULT = 0,
    OPTIM_FORMAT_FULL = 1, /* f32, or f64 for f64 weights, which can have no smaller format */
    OPTIM_FORMAT_BF16 = 2,
    OPTIM_FORMAT_8BIT = 3, /* and a byte for each block */
    OPTIM_FORMAT_NONE = 4, /* for grad_sum, or for a moment1 whose group keeps beta1 at 0 */
    OPTIM_FORMAT_4BIT = 5, /* and a byte for each block */

    /* Two more ways to use 8 bits, which the library takes by itself in place of 8BIT and 4BIT. The
     * first is moment1's while beta1 is above OPTIM_SLOW_BETA1, and replaces 8BIT in a lazy tensor.
     * The second is moment2's under amsgrad, when moment2_max is one byte for each element. For
     * state of your own, name the formats that optim_get_layout reports. */
    OPTIM_FORMAT_8BIT_LINEAR = 6,
    OPTIM_FORMAT_8BIT_AMSGRAD = 7
} optim_format;

#define OPTIM_SLOW_BETA1 0.95

/* With a moment of 4 or 8 bits, `row_width` and `first_element` must be multiples of this. */
#define OPTIM_BLOCK_ELEMENTS 16

/* A group's compact moments are for its tensors of at least this many elements, and those of 4 or 8
 * bits only if any rows are whole blocks. The others keep full moments. */
#define OPTIM_COMPACT_ELEMENTS 4096

/* Arithmetic is f64 for f64 weights, and f32 for all others. */
typedef enum optim_dtype {
    OPTIM_DTYPE_DEFAULT = 0, /* f32 for weights; the weights' type for a gradient */
    OPTIM_F32 = 1,
    OPTIM_F64 = 2, /* weights and gradient are both f64, or neither is */
    OPTIM_F16 = 3,
    OPTIM_BF16 = 4
} optim_dtype;

/* The hyperparameters of a group of tensors. With t counting a tensor's updates from 1:
 *
 *     g  = maximize ? -grad : grad
 *     p *= 1 - lr * weight_decay   if decoupled_decay, else   g += weight_decay * p
 *     m += (1 - beta1) * (g - m)
 *     v  = beta2 * v + (1 - beta2) * g * g
 *     u  = amsgrad ? (vmax = max(vmax, v)) : v
 *     p -= lr / (1 - beta1^t) * m / (sqrt(u) / sqrt(1 - beta2^t) + eps)
 */
typedef struct optim_config {
    size_t size;
    double lr;                  /* finite, >= 0 */
    double beta1;               /* in [0, 1) */
    double beta2;               /* in [0, 1) */
    double eps;                 /* finite, >= 0 */
    double weight_decay;        /* finite, >= 0 */
    bool decoupled_decay;       /* AdamW rather than Adam */
    bool amsgrad;               /* without it, moment2_max is not allocated, read or written */
    bool maximize;              /* climb the gradient */
    bool eps_before_correction; /* (sqrt(u) + eps) / sqrt(1 - beta2^t), as Keras does */
    bool no_bias_correction;    /* take both 1 - beta^t as 1 */

    /* The formats of those tensors that name none and can take these. They cannot be changed. */
    optim_master master_format;
    optim_format moment1_format;
    optim_format moment2_format;
    uint64_t seed; /* of the rounding noise */

    /* Optional, in the device's memory and outside any buffer that a step writes. Every step reads
     * these in place of the fields above, so a kernel or a graph can run the schedule. This lr may
     * be any finite number. optim_set_lr and checkpoints concern only the fields above. */
    const void *device_lr;
    const void *device_beta1;
    const void *device_beta2;
    optim_dtype device_dtype; /* of all three: f32 by default, or f64 */

    /* On a GPU, keep the state of the group's tensors in pinned host memory. The GPU still does the
     * arithmetic, with the same bits, and optim_set_config cannot change this field. A step with
     * gigabytes of such state may fill CUDA's queue, and wait for room. The CPU ignores it. */
    bool offload;

    /* Each tensor's own gradient can be clipped, which needs no other tensor's and so can be done
     * during the backward pass. With either limit, a tensor whose unscaled gradient has an Inf or a
     * NaN is skipped, and the others are not. A sharded optimizer refuses both.
     *
     * The second limit is a multiple of the running average of the tensor's norm after clipping,
     * such as 1.05. It starts once the average has taken in 1 / (1 - norm_decay) norms above 0.
     * It stops a spike, and gives way to a rise that has lasted for 20 steps. */
    double max_tensor_norm; /* >= 0; 0 for no limit; INFINITY only skips */
    double max_norm_ratio;  /* finite, > 1; or 0 for no limit */
    double norm_decay;      /* of that average, in (0, 1); 0 stands for 0.98 */

    /* A moving average of the weights, in f32 or f64. It starts from the weights that the first
     * step finds. Every step that is not skipped ends with  ema += (1 - ema_decay) * (p - ema)  for
     * all weights, also those that it has not updated. See optim_use_ema. */
    double ema_decay; /* in (0, 1), such as 0.999; with 0 there is none, and none is allocated */

    /* Leave out the decay of an element where m and p have opposite signs, so that it never works
     * against the update. It needs decoupled_decay. */
    bool cautious_decay;

    /* With FULL, BF16 or 8BIT, the optimizer holds the gradients of the group's dense tensors: see
     * optim_accumulate. By default it holds none. f64 tensors take FULL, and so do those below
     * OPTIM_COMPACT_ELEMENTS in place of 8BIT. It cannot be changed. */
    optim_format grad_sum_format;
} optim_config;

/* PyTorch's defaults, as initializers. */
#define OPTIM_ADAM_DEFAULTS                                                                        \
    {                                                                                              \
        OPTIM_FIRST_FIELD_(optim_config), 1e-3, 0.9, 0.999, 1e-8, 0.0, false, false, false, false, \
            false, OPTIM_MASTER_DEFAULT, OPTIM_FORMAT_DEFAULT, OPTIM_FORMAT_DEFAULT, 0, NULL,      \
            NULL, NULL, OPTIM_DTYPE_DEFAULT, false, 0, 0, 0, 0, false, OPTIM_FORMAT_DEFAULT        \
    }
#define OPTIM_ADAMW_DEFAULTS                                                                       \
    {                                                                                              \
        OPTIM_FIRST_FIELD_(optim_config), 1e-3, 0.9, 0.999, 1e-8, 0.01, true, false, false, false, \
            false, OPTIM_MASTER_DEFAULT, OPTIM_FORMAT_DEFAULT, OPTIM_FORMAT_DEFAULT, 0, NULL,      \
            NULL, NULL, OPTIM_DTYPE_DEFAULT, false, 0, 0, 0, 0, false, OPTIM_FORMAT_DEFAULT        \
    }

/* The same for languages without macros. Set config->size first. */
OPTIM_API optim_status optim_adam_defaults(optim_config *config);
OPTIM_API optim_status optim_adamw_defaults(optim_config *config);

/* What a step does with a gradient that lists only some rows. */
typedef enum optim_sparsity {
    OPTIM_DENSE = 0,              /* such a gradient is refused */
    OPTIM_SPARSE = 1,             /* the dense step, with zeros for the other rows */
    OPTIM_SPARSE_LAZY = 2,        /* only listed rows change, decay included */
    OPTIM_SPARSE_LAZY_PER_ROW = 3 /* lazy, and each row has a t of its own */
} optim_sparsity;

typedef enum optim_index_type { OPTIM_INDEX_I64 = 0, OPTIM_INDEX_I32 = 1 } optim_index_type;

/* A sparse gradient. Rows may come in any order; repeats are summed in the order given. Indices are
 * read at each step. One out of range is an error on the CPU, and skips the step on a GPU. */
typedef struct optim_rows {
    size_t size;
    const void *indices;
    void *values;  /* count * row_width elements of the tensor's grad_dtype */
    int64_t count; /* may be 0, which still advances the tensor's t */
    optim_index_type index_type;
} optim_rows;

#define OPTIM_ROWS_INIT .size = sizeof(optim_rows)

/* What unscaled gradients hold, whose 2-norm is N. It lives in the device's memory. Two of these
 * combine by adding them field by field, so shards can sum it as five doubles. It has no size. */
typedef struct optim_measurement {
    double squares;       /* N * N, unless N is beyond 2^400 or 2^-400; then it is in one of: */
    double large_squares; /* times 2^-1200 */
    double small_squares; /* times 2^1200 */
    double overflows;     /* above 0 if a gradient is Inf or NaN */
    double bad_indices;   /* above 0 if a row index is out of range */
} optim_measurement;

typedef enum optim_offload {
    OPTIM_OFFLOAD_DEFAULT = 0, /* as the group's `offload` */
    OPTIM_OFFLOAD_OFF = 1,
    OPTIM_OFFLOAD_ON = 2
} optim_offload;

#define OPTIM_MAX_DIMS 8

/* One tensor of weights. Every buffer is contiguous and aligned to its element type. Weights and
 * state may overlap nothing else. Gradients may overlap each other, unless one call zeroes both. */
typedef struct optim_tensor {
    size_t size;
    const char *name; /* optional; unique within an optimizer */
    void *data;       /* the weights, updated in place */
    void *grad;       /* with neither this nor `rows`, a step leaves the tensor and its t alone */
    int64_t count;    /* elements; may be 0 */
    const double *lr_scale; /* multiplies the group's lr; copied; NULL means 1 */
    const int64_t *shape;   /* optional: `dims` extents whose product is `count` */
    int32_t dims;           /* at most OPTIM_MAX_DIMS */
    int32_t group;          /* whose hyperparameters apply */
    optim_dtype dtype;
    optim_dtype grad_dtype;
    bool frozen; /* never updated, and given no state until it is thawed */

    /* The defaults follow the group. */
    optim_master master_format;
    optim_format moment1_format;
    optim_format moment2_format;

    /* Rounding noise depends only on the seed, this key, t and the element's index. */
    uint64_t noise_key;    /* 0 takes a hash of the name, or without one the id plus 1 */
    int64_t first_element; /* for a shard: its place in the whole tensor */

    optim_sparsity sparsity;
    int64_t row_width;      /* for a sparse tensor: at least 1, and a divisor of `count` */
    const optim_rows *rows; /* a sparse gradient, in place of `grad`; copied */

    /* State. Leave all of it NULL and optim_add allocates it. To keep it in your own buffers, as
     * the kernels require, give all that applies, zeroed before the first step. optim_get_layout
     * gives the sizes, and the formats to name here. On a GPU they may also be in pinned host
     * memory, or in any host memory if that GPU can reach it. Wait for the stream to read those. */
    void *moment1;      /* m */
    void *moment2;      /* v */
    void *moment2_max;  /* vmax; ignored unless the group has amsgrad */
    void *master;       /* if master_format has one */
    int64_t *step;      /* the updates applied so far; each step adds 1 */
    int64_t *row_steps; /* the same for each row, under OPTIM_SPARSE_LAZY_PER_ROW */
    /* Two numbers, for m and for v. A moment of 4 or 8 bits is stored times its own, which each
     * step changes so that decay is never rounded; 0 stands for 1. A lazy tensor needs none, and
     * nor do other formats. */
    double *factors;

    /* Optional: the step count as a float, as PyTorch keeps it. Each update stores the count there.
     * If you have stored another number from 0 up, the next update counts on from that. */
    float *float_step;

    /* State under max_norm_ratio: the running average, and how many norms it has taken in. The
     * count's fraction is the library's, and optim_read_state leaves it out. */
    double *norm_average;

    /* Optional. Whatever measures the gradients also stores here what this tensor's holds, and the
     * tensor is clipped by that. So a shard can sum it over its ranks before optim_apply, which
     * must then be given a measurement, or it would measure again. */
    optim_measurement *measurement;

    optim_offload offload; /* of state that the optimizer allocates */

    /* Optional, for a sparse tensor: no gradient of it lists more rows than this. Sharded over
     * GPUs, every rank then sends this many, so that a step need not wait to learn the others'
     * counts. */
    int64_t max_rows;

    /* State under ema_decay. An element whose bits are all 0 has not started, and stands for its
     * weight; an average that is zero is stored as -0. You may zero elements between steps. One in
     * the middle of a buffer that is in use may then start one update later. */
    void *ema;
    /* State of a lazy table under ema_decay: a number for each row, and one for the table. With
     * them a row's average catches up only when the row is listed, so read it with
     * optim_read_state. Beside your own `ema` you may leave both NULL. That buffer is then always
     * up to date, and a step costs as much as the whole table. */
    double *ema_stamps;
    double *ema_clock;

    optim_format grad_sum_format; /* the default follows the group */
    void *grad_sum;               /* state under that format; it alone need not be zeroed */
} optim_tensor;

#define OPTIM_TENSOR_INIT .size = sizeof(optim_tensor)

/* The formats that a tensor would get in a group, and the bytes of each buffer of its state. A
 * buffer of 0 bytes is not needed. */
typedef struct optim_layout {
    size_t size;
    int64_t moment1_bytes;
    int64_t moment2_bytes;
    int64_t moment2_max_bytes;
    int64_t master_bytes;
    int64_t row_steps_bytes;
    optim_master master_format;
    optim_format moment1_format;
    optim_format moment2_format;
    int64_t factors_bytes;
    int64_t norm_average_bytes;
    int64_t ema_bytes;
    int64_t ema_stamps_bytes;
    int64_t ema_clock_bytes;
    int64_t grad_sum_bytes;
    optim_format grad_sum_format;
} optim_layout;

#define OPTIM_LAYOUT_INIT .size = sizeof(optim_layout)

/* It looks at none of the tensor's buffers, which may all be NULL. */
OPTIM_API optim_status optim_get_layout(const optim_config *config, const optim_tensor *tensor,
                                        optim_layout *layout);

/* Makes an optimizer whose group 0 has `config`. A NULL context means the CPU with defaults. */
OPTIM_API optim_status optim_create(optim_context *context, const optim_config *config,
                                    optim_optimizer **optimizer);

/* Frees the optimizer and the state that it allocated. NULL is allowed. The handle is gone after
 * any status but OPTIM_ERROR_IN_GRAPH. */
OPTIM_API optim_status optim_destroy(optim_optimizer *optimizer);

/* Registers a tensor. Ids count up from 0 and are never reused; `id` may be NULL. Overlap with
 * other tensors is reported by the next optim_prepare or step. Memory that the optimizer owns, such
 * as the state that optim_get_tensor points at, is refused here and by every call that keeps a
 * pointer, since the optimizer may free it. */
OPTIM_API optim_status optim_add(optim_optimizer *optimizer, const optim_tensor *tensor,
                                 int64_t *id);

/* Updates every tensor that has a gradient and is not frozen. It checks and allocates only after a
 * change to the tensors. */
OPTIM_API optim_status optim_step(optim_optimizer *optimizer);

/* Does now the checking and allocating that the next step would do. Optional. */
OPTIM_API optim_status optim_prepare(optim_optimizer *optimizer);

/* -- Groups. Hyperparameters may change between any two steps. */

/* For optim_set_lr and optim_set_config, which then give every group the same values. */
#define OPTIM_ALL_GROUPS (-1)

/* Groups count up from 1; `group` may be NULL. */
OPTIM_API optim_status optim_add_group(optim_optimizer *optimizer, const optim_config *config,
                                       int32_t *group);
OPTIM_API optim_status optim_set_lr(optim_optimizer *optimizer, int32_t group, double lr);
OPTIM_API optim_status optim_get_config(const optim_optimizer *optimizer, int32_t group,
                                        optim_config *config);

/* Turning amsgrad on starts moment2_max as a copy of moment2, in a new buffer or in the one that
 * you gave with your own state. Turning it off frees the buffer if the optimizer allocated it.
 * A moment of 4 or 8 bits is converted if amsgrad or beta1 gives it another optim_format.
 * In the same way norm_average comes and goes with max_norm_ratio, and ema with ema_decay. */
OPTIM_API optim_status optim_set_config(optim_optimizer *optimizer, int32_t group,
                                        const optim_config *config);

OPTIM_API optim_status optim_get_group_count(const optim_optimizer *optimizer, int32_t *count);

/* A factor on the lr of every group, so that a schedule keeps their ratios. It is finite and at
 * least 0, starts as 1, and applies to a device_lr too. */
OPTIM_API optim_status optim_set_lr_multiplier(optim_optimizer *optimizer, double multiplier);
OPTIM_API optim_status optim_get_lr_multiplier(const optim_optimizer *optimizer,
                                               double *multiplier);

typedef enum optim_lr_decay {
    OPTIM_LR_COSINE = 0,
    OPTIM_LR_LINEAR = 1,
    OPTIM_LR_CONSTANT = 2
} optim_lr_decay;

/* A linear warm-up to 1, and then a decay to `final_multiplier`, which holds from then on. */
typedef struct optim_schedule {
    size_t size;
    int64_t warmup_steps;    /* step s of these gives (s + 1) / warmup_steps */
    int64_t total_steps;     /* at least warmup_steps; the decay ends there */
    double final_multiplier; /* in [0, 1] */
    optim_lr_decay decay;    /* OPTIM_LR_CONSTANT stays at 1, and ignores the two fields above */
} optim_schedule;

#define OPTIM_SCHEDULE_INIT .size = sizeof(optim_schedule)

/* The multiplier of a step, counting from 0. It has the same bits on every machine. */
OPTIM_API optim_status optim_schedule_at(const optim_schedule *schedule, int64_t step,
                                         double *multiplier);

/* -- Tensors. */

/* Gives the number of tensors, and the ids of the first `capacity`, in the order of their adding.
 * `ids` may be NULL if capacity is 0. */
OPTIM_API optim_status optim_list_tensors(const optim_optimizer *optimizer, int64_t *ids,
                                          int64_t capacity, int64_t *count);

OPTIM_API optim_status optim_find(const optim_optimizer *optimizer, const char *name, int64_t *id);

/* Points a tensor at another gradient, or with NULL at none. Cheap enough for every step, though
 * a sparse tensor's first dense gradient may make the next step allocate. */
OPTIM_API optim_status optim_set_grad(optim_optimizer *optimizer, int64_t id, void *grad);

/* The same for a sparse gradient. Either call replaces a gradient of the other kind. The next step
 * allocates if the optimizer has not had so many rows before. */
OPTIM_API optim_status optim_set_rows(optim_optimizer *optimizer, int64_t id,
                                      const optim_rows *rows);

/* Points a tensor at weights that have moved. Its state is kept. */
OPTIM_API optim_status optim_set_data(optim_optimizer *optimizer, int64_t id, void *data);

/* Freezing keeps any state, so that thawing carries on from it. */
OPTIM_API optim_status optim_set_frozen(optim_optimizer *optimizer, int64_t id, bool frozen);
OPTIM_API optim_status optim_set_lr_scale(optim_optimizer *optimizer, int64_t id, double lr_scale);

/* Moves a tensor to another group. It keeps its state, formats and offloading, and gains or loses
 * moment2_max, norm_average and ema as under optim_set_config. */
OPTIM_API optim_status optim_set_group(optim_optimizer *optimizer, int64_t id, int32_t group);

/* A tensor's new rows, as after pruning or after a vocabulary has grown. */
typedef struct optim_new_rows {
    size_t size;
    void *data;        /* the new weights */
    void *grad;        /* their dense gradient, or NULL */
    int64_t row_count; /* may be 0 only if data is NULL */
    int64_t row_width; /* in elements; 0 takes it from the tensor's own row_width or shape */
    /* In the device's memory: for each new row, the old one whose state it takes, or -1 for none.
     * An old row may be left out or repeated. With NULL, every row keeps its place. */
    const int64_t *sources;
    /* Only for a tensor with state of your own: its moment1, moment2, moment2_max, master, ema,
     * row_steps, ema_stamps and grad_sum are the new buffers, which the call fills. Its other
     * fields are ignored. */
    const optim_tensor *state;
    /* Copy those rows' weights to `data` too, which must then overlap no registered weights. Put
     * the weights of other rows, and without this of all, in `data` before the next step. */
    bool copy_weights;
} optim_new_rows;

#define OPTIM_NEW_ROWS_INIT .size = sizeof(optim_new_rows)

/* Keeps, drops, reorders and appends rows, with their state, on the device. A row without a source
 * gets fresh state, but shares the tensor's t unless it is OPTIM_SPARSE_LAZY_PER_ROW. With no bias
 * correction of its own, its first updates are several times lr. The id, the settings and the
 * formats stay. The old and the new state are both held during the call. A sharded optimizer
 * refuses it. The old gradient is forgotten. If there was one and `grad` is NULL, steps of the
 * tensor fail until you call optim_set_grad or optim_set_rows. */
OPTIM_API optim_status optim_resize(optim_optimizer *optimizer, int64_t id,
                                    const optim_new_rows *rows);

/* Forgets a tensor and frees its state. The other ids stay as they are. */
OPTIM_API optim_status optim_remove(optim_optimizer *optimizer, int64_t id);

/* Describes a tensor as it is now, with NULL for state that does not exist. Pointers into the
 * optimizer last until a call adds, removes or resizes a tensor, or gives or takes a kind of state.
 */
OPTIM_API optim_status optim_get_tensor(const optim_optimizer *optimizer, int64_t id,
                                        optim_tensor *tensor);

/* -- State. */

typedef enum optim_state {
    OPTIM_MOMENT1 = 0,
    OPTIM_MOMENT2 = 1,
    OPTIM_MOMENT2_MAX = 2,
    OPTIM_MASTER = 3,       /* the weights at full precision; writing it sets the weights too */
    OPTIM_ROW_STEPS = 4,    /* one int64_t for each row */
    OPTIM_NORM_AVERAGE = 5, /* two doubles */
    OPTIM_EMA = 6,          /* up to date, even for lazy rows and before it has started */
    OPTIM_EMA_STAMPS = 7,   /* one double for each row */
    OPTIM_EMA_CLOCK = 8,    /* one double */
    OPTIM_GRAD_SUM = 9      /* zeros while it has no pass; writing to those makes one */
} optim_state;

/* Copy elements [first, first + count) of a state buffer to or from `values` in host memory:
 * doubles for an f64 tensor, and floats for any other, whatever the format. Writing rounds to
 * nearest, so a run can move to other formats. Formats of 4 or 8 bits may code a moment in units of
 * the next. There, writing v, its maximum and then m loses the least, and two things always hold: a
 * maximum is raised to its v, and m is 0 wherever v is. */
OPTIM_API optim_status optim_read_state(optim_optimizer *optimizer, int64_t id, optim_state state,
                                        int64_t first, int64_t count, void *values);
OPTIM_API optim_status optim_write_state(optim_optimizer *optimizer, int64_t id, optim_state state,
                                         int64_t first, int64_t count, const void *values);

/* Makes the master exactly equal to the weights, after you have overwritten them. */
OPTIM_API optim_status optim_refresh_master(optim_optimizer *optimizer, int64_t id);

/* With `use`, puts each tensor's ema in the place of its weights, rounded to their dtype, so that
 * you can evaluate or export it. The trained weights wait in a new allocation, and a call without
 * `use` brings them back. In between, calls that step, save, load, touch a master, or allocate,
 * free or move state are refused, and you must not replay a graph. Settings, gradients and the
 * address of the weights may change. optim_destroy leaves the averages in place. */
OPTIM_API optim_status optim_use_ema(optim_optimizer *optimizer, bool use);

/* Sets a tensor's ema to its weights, for example after you have replaced them during a run. */
OPTIM_API optim_status optim_restart_ema(optim_optimizer *optimizer, int64_t id);

/* The number of updates that a tensor has had. */
OPTIM_API optim_status optim_get_step_count(optim_optimizer *optimizer, int64_t id, int64_t *steps);
OPTIM_API optim_status optim_set_step_count(optim_optimizer *optimizer, int64_t id, int64_t steps);

/* The bytes that an optimizer has allocated. Your own buffers are not counted. */
typedef struct optim_memory {
    size_t size;
    int64_t total;
    int64_t on_gpu; /* the part of the total that is in a GPU's memory */
    int64_t moment1;
    int64_t moment2;
    int64_t moment2_max;
    int64_t master;
    int64_t row_steps;
    int64_t grad_shard; /* a rank's part of the averaged gradient, kept for clipping or checking */
    int64_t overhead;   /* step counts, factors, names, tables, scratch and padding */
    int64_t norm_average;
    int64_t offloaded; /* the part of the total that is pinned host memory */
    int64_t staging;   /* the part of on_gpu and of overhead that offloaded state passes through */
    int64_t ema;
    int64_t ema_stamps;
    int64_t ema_clock;
    int64_t grad_sum;
} optim_memory;

#define OPTIM_MEMORY_INIT .size = sizeof(optim_memory)

OPTIM_API optim_status optim_get_memory(const optim_optimizer *optimizer, optim_memory *memory);

/* -- The fused step: unscale, check, clip, update, cast and zero, in at most two passes.
 *
 * The update sees each gradient times  grad_multiplier / loss_scale * clip,  where
 * clip = min(1, max_grad_norm / (N + 1e-6)) and N is the 2-norm of all of them before clipping.
 * A finite max_grad_norm implies check_finite, since one NaN would make every weight a NaN.
 * A skipped step changes no weight, moment or t. */

/* The pointers are optional. Every step reads them, in the device's memory and outside any buffer
 * that it writes. */
typedef struct optim_step_options {
    size_t size;
    const int32_t *skip;           /* the step is skipped when this is not 0 */
    const float *loss_scale;       /* finite, > 0; for a scale that you manage */
    const double *grad_multiplier; /* finite; 1 / k averages k accumulated gradients */
    double max_grad_norm;          /* 0 for no clipping; INFINITY only measures the norm */
    bool check_finite;             /* skip the step if any unscaled gradient is Inf or NaN */
    bool zero_grad;                /* zero the gradients that it uses, even in a skipped step */
} optim_step_options;

#define OPTIM_STEP_OPTIONS_INIT .size = sizeof(optim_step_options)

/* The options hold for all later steps. NULL turns them all off. */
OPTIM_API optim_status optim_set_step_options(optim_optimizer *optimizer,
                                              const optim_step_options *options);

/* A loss scale that the optimizer manages. It implies check_finite, and excludes a `loss_scale` in
 * the step options. The scale is kept as a normal float. */
typedef struct optim_loss_scaling {
    size_t size;
    double scale;
    double growth_factor;    /* >= 1; applied after growth_interval good steps in a row */
    double backoff_factor;   /* in (0, 1]; applied after an overflow */
    int64_t growth_interval; /* >= 1 */
    int64_t good_steps;      /* so far; not 0 only to resume a run */
} optim_loss_scaling;

#define OPTIM_LOSS_SCALING_DEFAULTS                                                                \
    { OPTIM_FIRST_FIELD_(optim_loss_scaling), 65536.0, 2.0, 0.5, 2000, 0 }
OPTIM_API optim_status optim_loss_scaling_defaults(optim_loss_scaling *scaling);

/* NULL turns it off, after which the two getters give OPTIM_ERROR_NOT_FOUND. */
OPTIM_API optim_status optim_set_loss_scaling(optim_optimizer *optimizer,
                                              const optim_loss_scaling *scaling);
OPTIM_API optim_status optim_get_loss_scaling(optim_optimizer *optimizer,
                                              optim_loss_scaling *scaling);

/* Where the current scale is kept on the device, for your backward pass to read without a wait.
 * The address lasts as long as the optimizer. */
OPTIM_API optim_status optim_get_loss_scale_address(optim_optimizer *optimizer,
                                                    const float **address);

typedef enum optim_skip_reason {
    OPTIM_SKIP_REQUESTED = 1,
    OPTIM_SKIP_OVERFLOW = 2,
    /* The rest are errors on the CPU. A GPU finds them too late for that. */
    OPTIM_SKIP_BAD_INDEX = 4,
    OPTIM_SKIP_BAD_SCALE = 8,           /* loss_scale or grad_multiplier */
    OPTIM_SKIP_BAD_HYPERPARAMETER = 16, /* device_lr, device_beta1 or device_beta2 */
    OPTIM_SKIP_RANKS_DISAGREE = 32      /* on a value such as lr; see part 4 */
} optim_skip_reason;

typedef struct optim_report {
    size_t size;
    double grad_norm;      /* N; NaN if it was not measured */
    double clip;           /* 1 if nothing was clipped */
    double loss_scale;     /* for the next step */
    uint32_t skip_reasons; /* optim_skip_reason bits */
    bool skipped;

    /* The updates that max_tensor_norm and max_norm_ratio have clipped or skipped, in all steps of
     * this optimizer so far, or in all kernel calls of this context. */
    int64_t tensors_clipped;
    int64_t tensors_skipped;

    /* By the latest step or optim_apply alone. Frozen and skipped tensors do not count, and nor do
     * those without a gradient. */
    int64_t tensors_updated;
} optim_report;

#define OPTIM_REPORT_INIT .size = sizeof(optim_report)

/* What the latest step did. On a GPU this waits for it. */
OPTIM_API optim_status optim_get_report(optim_optimizer *optimizer, optim_report *report);

/* With `keep`, every step measures the gradients, and keeps each tensor's own result. A step that
 * clips or checks them takes no further pass for that. A sharded optimizer refuses it. */
OPTIM_API optim_status optim_keep_grad_norms(optim_optimizer *optimizer, bool keep);

/* For each of the tensors, the 2-norm of its unscaled gradient before any clipping, and whether
 * that had an Inf or a NaN. OPTIM_ALL_TENSORS gives as many as optim_list_tensors, in its order.
 * A tensor that the latest step did not measure gives NaN and false, as may all after a removal;
 * here a step ends with optim_finish or an update of all tensors. Either array may be NULL. Unless
 * norms are kept, it is OPTIM_ERROR_NOT_FOUND. On a GPU this waits for the step. */
OPTIM_API optim_status optim_get_grad_norms(optim_optimizer *optimizer, const int64_t *ids,
                                            int64_t id_count, double *norms, bool *overflowed);

/* -- The phases of a step, for driving them yourself. optim_step is measure (if the options need
 * it), apply and finish, over all tensors.
 *
 * `ids` lists `id_count` different tensors, or is ignored if id_count is OPTIM_ALL_TENSORS. */

#define OPTIM_ALL_TENSORS (-1)

/* Reads the gradients once. With `add`, it adds to the measurement, so one can cover several
 * optimizers. */
OPTIM_API optim_status optim_measure(optim_optimizer *optimizer, const int64_t *ids,
                                     int64_t id_count, bool add, optim_measurement *measurement);

/* Updates the tensors, so each can be stepped as soon as its gradient is ready. All of a step's
 * calls take the same measurement. It may be NULL unless there is max_grad_norm, check_finite or a
 * managed loss scale. With NULL, tensors that are clipped one by one are measured here, and the
 * report's N is then of this call alone. Otherwise optim_measure must have covered them since
 * their last update. */
OPTIM_API optim_status optim_apply(optim_optimizer *optimizer, const int64_t *ids, int64_t id_count,
                                   const optim_measurement *measurement);

/* Ends a step: it advances any managed loss scale, and moves the ema of the tensors that the step
 * has not updated. Call it once, after the step's last optim_apply. For the ema, an optim_apply of
 * OPTIM_ALL_TENSORS ends the step too, and so does the next update of a tensor that it has had. */
OPTIM_API optim_status optim_finish(optim_optimizer *optimizer);

/* cblas_sgemm, from a BLAS with 32-bit integers. Several threads will call it at once. */
typedef void (*optim_sgemm)(unsigned order, unsigned transpose_a, unsigned transpose_b, int m,
                            int n, int k, float alpha, const float *a, int lda, const float *b,
                            int ldb, float beta, float *c, int ldc);

/* The backward pass of a linear layer. Matrices are row-major and contiguous. */
typedef struct optim_linear {
    size_t size;
    optim_sgemm sgemm;
    const float *inputs;       /* batch x in_features */
    const float *output_grads; /* batch x out_features */
    int64_t batch;
    int64_t in_features;
    int64_t out_features;
    bool weights_in_by_out; /* the weights are in_features x out_features, not the reverse */
} optim_linear;

#define OPTIM_LINEAR_INIT .size = sizeof(optim_linear)

/* optim_apply for a layer's weights, with no gradient buffer: the gradient is made in cache-sized
 * tiles, each applied at once. Work out the inputs' gradient first, since this changes the weights.
 * It needs the CPU and a dense tensor that has no gradient and is not f64. Nothing is measured, so
 * clipping, check_finite and a managed loss scale are refused. */
OPTIM_API optim_status optim_apply_linear(optim_optimizer *optimizer, int64_t id,
                                          const optim_linear *linear);

/* -- Held gradients: the memory of stepping in the backward pass, with nothing ruled out.
 *
 * A tensor with a grad_sum_format has one more buffer of state, in which its gradients are summed.
 * Steps, optim_measure and optim_apply take that sum as its gradient, and never look at `grad`.
 * Without a pass in its sum, it has no gradient. An update ends the sum, even if it is skipped, and
 * so do freezing and resizing. A step of all tensors fails if you have set such gradients, but have
 * never added any.
 *
 * A BF16 sum is rounded to nearest after each pass, and an 8BIT one stochastically. Both keep an
 * Inf or a NaN. A sum is offloaded with the other state, and is in no checkpoint. A sharded
 * optimizer, the kernel calls, optim_apply_linear and CUDA graphs refuse held gradients. */

/* Adds each tensor's `grad` to its sum, as one pass; the first overwrites. After that the buffer is
 * yours again, on a GPU in the order of the stream, so all tensors may use one buffer in turn. The
 * step option zero_grad zeroes it here. Frozen tensors and those without a gradient are left out.
 * Listing one that holds no sum is an error. OPTIM_ALL_TENSORS leaves those out too, and the step
 * takes their gradients as they then are.
 *
 * An offloaded sum crosses the link beside the later work of the stream. Every call that needs the
 * sum comes after that. Before you use such a buffer yourself, call optim_prepare. */
OPTIM_API optim_status optim_accumulate(optim_optimizer *optimizer, const int64_t *ids,
                                        int64_t id_count);

/* The passes in a tensor's sum. Setting 0 drops the sum. Any other count takes the buffer as it is,
 * so a new plan over the same state can carry on. Neither call waits. */
OPTIM_API optim_status optim_get_pass_count(const optim_optimizer *optimizer, int64_t id,
                                            int64_t *passes);
OPTIM_API optim_status optim_set_pass_count(optim_optimizer *optimizer, int64_t id, int64_t passes);

/* -- Checkpoints, as safetensors files. docs/checkpoints.md defines what is in them.
 *
 * Tensors are matched by name. One without a name goes by its id, in decimal. Both calls stream, so
 * the memory that they take does not depend on the size of the state. */

/* A checkpoint that is not a file. A callback moves all `count` bytes, or returns false. */
typedef struct optim_io {
    size_t size;
    void *user;
    bool (*write)(void *user, const void *bytes, size_t count);          /* for saving; appends */
    bool (*read)(void *user, int64_t offset, void *bytes, size_t count); /* for loading */
    int64_t length;                                                      /* for loading */
} optim_io;

#define OPTIM_IO_INIT .size = sizeof(optim_io)

typedef struct optim_save_options {
    size_t size;
    const char *path; /* give either this or `io` */
    const optim_io *io;
    /* Your own notes, such as the epoch, in UTF-8. No key may begin with "liboptim.". */
    const char *const *metadata_keys;
    const char *const *metadata_values;
    int64_t metadata_count;
    bool weights; /* include them */
} optim_save_options;

#define OPTIM_SAVE_OPTIONS_INIT .size = sizeof(optim_save_options)

/* Saves state, step counts, groups, the lr multiplier, lr scales, frozen flags, noise keys and a
 * managed loss scale. A file is replaced in one move, so a kill or a full disk leaves the old one
 * whole. */
OPTIM_API optim_status optim_save(optim_optimizer *optimizer, const optim_save_options *options);

typedef struct optim_load_options {
    size_t size;
    const char *path; /* give either this or `io` */
    const optim_io *io;
    /* Optional. It gets each of your notes once all else has succeeded. Copy what you keep. */
    void (*on_metadata)(void *user, const char *key, const char *value);
    void *metadata_user;
    bool weights;              /* load them too; otherwise restore them yourself, beforehand */
    bool maximum_from_moment2; /* under amsgrad, start a moment2_max that the file lacks from v */
    bool keep_hyperparameters; /* leave groups, learning rates, frozen flags and noise keys alone */

    /* Optional. Once all else has succeeded, it gets each tensor or group that `partial` has left
     * as it was, and each entry of the file that belongs to none of your tensors. */
    void (*on_left_out)(void *user, const char *name, const char *reason);
    void *left_out_user;
    bool weights_only; /* load the weights, with any master, and start ema again; nothing else */
    /* Load the tensors and groups that match, and leave the others as they are. At least one tensor
     * must match. If anything is left as it was, so are all learning rates, their multiplier, the
     * lr scales and the frozen flags. */
    bool partial;
    /* A tensor may have more rows than the file, as if by optim_resize. If the file's rows have
     * a width, so must the tensor's, by its shape or row_width. A rate of 0 is then not loaded. */
    bool allow_growth;
} optim_load_options;

#define OPTIM_LOAD_OPTIONS_INIT .size = sizeof(optim_load_options)

/* Add the groups and tensors first, and turn on loss scaling if you use it. Formats, amsgrad and
 * offload stay as you set them, and so do an ema_decay or limits on a norm that the file lacks.
 * A file with a kind of state that its group here lacks needs keep_hyperparameters. State in
 * another format is converted. The whole file is checked before anything changes. A failure after
 * that is OPTIM_ERROR_PARTLY_LOADED, until a load of the same part or of everything succeeds. */
OPTIM_API optim_status optim_load(optim_optimizer *optimizer, const optim_load_options *options);

/* Reads only the header, and calls options->on_metadata. The context lends its allocator, and may
 * be NULL. */
OPTIM_API optim_status optim_read_metadata(optim_context *context,
                                           const optim_load_options *options);

/* -- CUDA graphs.
 *
 * After optim_prepare or a first step, a step can be captured. The graph keeps what holds at that
 * moment of the gradient and index pointers, the row counts, the frozen set, the step options and
 * the way the loss scale changes. Each replay takes the step counts, hyperparameters, learning
 * rates and loss scale as they then are, so set those between replays, not during capture. A new
 * value travels on the context's stream, so order a replay on another stream after it.
 *
 * From then on, calls that would free or move what the graph uses are refused: adding or removing,
 * optim_set_data, optim_set_group, optim_resize, a first thaw, turning amsgrad, ema, kept norms or
 * the clipping of each tensor on or off, optim_destroy, and a step with more sparse rows or
 * elements in all than any before. */

/* Promises that no graph with a step of this optimizer is running or will be launched, and so
 * allows those calls. It waits for the context's stream. Without a graph it does nothing. */
OPTIM_API optim_status optim_release_graphs(optim_optimizer *optimizer);

/* ---- Part 2: the context -------------------------------------------------------------------- */

/* Every backend, instruction set and thread count gives the same bits. */
typedef enum optim_backend { OPTIM_BACKEND_CPU = 0, OPTIM_BACKEND_CUDA = 1 } optim_backend;

/* Gives at least 1, or fails with the reason why there is none. */
OPTIM_API optim_status optim_device_count(optim_backend backend, int32_t *count);

typedef enum optim_isa {
    OPTIM_ISA_AUTO = 0, /* the one named by the environment variable OPTIM_ISA, else the best */
    OPTIM_ISA_PORTABLE = 1,
    OPTIM_ISA_AVX2 = 2,
    OPTIM_ISA_AVX512 = 3,
    OPTIM_ISA_NEON = 4
} optim_isa;

/* "auto", "portable", "avx2", "avx512" or "neon"; NULL for any other value. */
OPTIM_API const char *optim_isa_name(optim_isa isa);

/* Whether this build and this CPU can run it. */
OPTIM_API bool optim_isa_available(optim_isa isa);

/* The `device` of host memory. */
#define OPTIM_HOST (-1)

/* The `device` of offloaded state: pinned host memory, as from cudaHostAlloc. */
#define OPTIM_PINNED_HOST (-2)

/* Takes the place of the library's own allocation, for state and for bookkeeping. `device` is
 * OPTIM_HOST, a GPU's ordinal, or only if you offload or shard on a GPU, OPTIM_PINNED_HOST. The GPU
 * need not be current. Memory must be ready for work on `stream`, and is released only after that
 * has finished. */
typedef struct optim_allocator {
    size_t size;
    void *user;
    /* Returns NULL on failure. `bytes` is never 0, and `alignment` is a power of two. */
    void *(*allocate)(void *user, size_t bytes, size_t alignment, int32_t device, void *stream);
    void (*release)(void *user, void *memory, size_t bytes, int32_t device, void *stream);
    bool zeroes; /* `allocate` returns zeroed memory, so the library need not touch it */
} optim_allocator;

#define OPTIM_ALLOCATOR_INIT .size = sizeof(optim_allocator)

/* Takes the place of OpenMP. It must call task(work, i) once for each i in [0, task_count), in any
 * order and on any threads, and return when all have returned. */
typedef void (*optim_parallel_for)(void *user, int32_t task_count,
                                   void (*task)(void *work, int32_t index), void *work);

typedef struct optim_context_options {
    size_t size;
    const optim_allocator *allocator; /* optional; copied */
    optim_backend backend;

    /* CUDA only. */
    int32_t device;
    void *stream; /* a cudaStream_t, which must last for as long as it is the context's */

    /* CPU only. */
    optim_isa isa;
    int32_t threads;                 /* the most to use; 0 follows OpenMP's setting at each step */
    optim_parallel_for parallel_for; /* optional; needs `threads` */
    void *parallel_for_user;
} optim_context_options;

#define OPTIM_CONTEXT_OPTIONS_INIT .size = sizeof(optim_context_options)

/* NULL options mean the CPU with defaults. Optimizers on different threads may share a context for
 * as long as nobody changes it. */
OPTIM_API optim_status optim_context_create(const optim_context_options *options,
                                            optim_context **context);

/* Gives up your handle. The context lives on until its last optimizer is destroyed. NULL is
 * allowed. The handle is gone after any status but OPTIM_ERROR_IN_GRAPH. */
OPTIM_API optim_status optim_context_destroy(optim_context *context);

/* The optimizer's context, borrowed: do not destroy it. NULL for a NULL optimizer. */
OPTIM_API optim_context *optim_get_context(const optim_optimizer *optimizer);

OPTIM_API optim_status optim_context_set_threads(optim_context *context, int32_t threads);

/* Later work goes to this stream. It is for you to order it after the work on the old one. */
OPTIM_API optim_status optim_context_set_stream(optim_context *context, void *stream);

typedef struct optim_context_info {
    size_t size;
    optim_backend backend;
    int32_t device;   /* OPTIM_HOST, or the GPU's ordinal */
    const char *name; /* "CPU", or the GPU's; it lasts as long as the context */
    optim_isa isa;    /* the one in use; OPTIM_ISA_AUTO on a GPU */
    int32_t threads;  /* the most that a step would use now, which small steps do not; 0 on a GPU */
} optim_context_info;

#define OPTIM_CONTEXT_INFO_INIT .size = sizeof(optim_context_info)

OPTIM_API optim_status optim_context_get_info(const optim_context *context,
                                              optim_context_info *info);

/* Zeroed host memory in which you can keep offloaded state of your own: pinned for a GPU, and
 * ordinary for the CPU. It comes from the context's allocator, is aligned for any state, and is not
 * rounded up to a power of two. Release it with the same `bytes`, before the context is destroyed;
 * that may wait for the whole GPU. Both calls are refused during a capture. */
OPTIM_API optim_status optim_allocate_pinned(optim_context *context, size_t bytes, void **memory);
OPTIM_API optim_status optim_release_pinned(optim_context *context, void *memory, size_t bytes);

/* ---- Part 3: the kernels -------------------------------------------------------------------- */

/* Each call checks its tensors and takes one step on them. Tensors bring their own state, and their
 * `group` is an index into `configs`. The context keeps the scratch, so a call allocates only when
 * it has more tensors, elements or rows than any before, or is the first to offload state or to
 * measure each tensor. These calls cannot be captured in a CUDA graph; a plan can. */

/* One tensor. */
OPTIM_API optim_status optim_adam_dense(optim_context *context, const optim_config *config,
                                        const optim_tensor *tensor);

/* One sparse tensor, with `rows` as its gradient. */
OPTIM_API optim_status optim_adam_sparse(optim_context *context, const optim_config *config,
                                         const optim_tensor *tensor, const optim_rows *rows);

/* Any list: sizes, dtypes, groups and step counts may all differ. Its dense tensors take one
 * parallel region, or on a GPU one launch for each combination of formats and one more. Clipping
 * and offloaded state take further launches. */
OPTIM_API optim_status optim_adam_multi(optim_context *context, const optim_config *configs,
                                        int32_t config_count, const optim_tensor *tensors,
                                        int64_t tensor_count);

/* The same as a fused step. `options` and `report` may be NULL; on a GPU, a report means a wait. */
OPTIM_API optim_status optim_adam_fused(optim_context *context, const optim_config *configs,
                                        int32_t config_count, const optim_tensor *tensors,
                                        int64_t tensor_count, const optim_step_options *options,
                                        optim_report *report);

/* Checks a list once, for many steps. The plan is an optimizer over your state, so all of part 1
 * applies to it: ids and groups are the indices of the two arrays. Free it with optim_destroy. */
OPTIM_API optim_status optim_plan_create(optim_context *context, const optim_config *configs,
                                         int32_t config_count, const optim_tensor *tensors,
                                         int64_t tensor_count, optim_optimizer **plan);

/* ---- Part 4: sharding ----------------------------------------------------------------------- */

/* A sharded optimizer runs on several processes, its ranks. Each adds all tensors whole, with its
 * own gradients, and keeps the state of one shard of each. A step averages the gradients, updates
 * the shards, and leaves the same weights on every rank.
 *
 * These calls are collective: optim_prepare, optim_step, optim_measure, optim_apply, optim_save,
 * optim_load, optim_use_ema and optim_destroy. All ranks make them in the same order, and unless an
 * exchange fails, get the same status. The first after an optim_add writes rank 0's weights for
 * that tensor on every rank, even if it is frozen. Other calls act
 * on one rank, and a collective call fails if they have left the ranks with different tensors or
 * settings. Only rank 0 opens a checkpoint, which is the same file as without sharding. A step
 * allocates when more sparse rows reach a rank than ever before.
 *
 * optim_measure keeps this rank's shard of the average, and the next optim_apply of those tensors
 * that is given a measurement takes it from there. If gradients have changed between the two, the
 * CPU notices and exchanges them again. On a GPU they must not change.
 *
 * Over NCCL, or any other transport with OPTIM_REACH_STREAM, the host does not wait in a step,
 * measure or apply that the ranks have made before with the same tensors and options, if all its
 * sparse tensors have max_rows. Such a call finds a difference between the ranks too late:
 *  - If it is in a number that may change from step to step, all ranks skip the step and report
 *    OPTIM_SKIP_RANKS_DISAGREE. Those are lr, the betas, eps, weight_decay, ema_decay, lr scales
 *    and the lr multiplier, step counts, the limit of the norm, the loss scale, grad_multiplier and
 *    the measurement. optim_prepare names the difference, unless a step reads it through one of
 *    your pointers.
 *  - Any other change must be made on all ranks before the same call. If it is not, or the call
 *    fails on some ranks alone, all ranks abort. From then on, collective calls and
 * optim_get_report give OPTIM_ERROR_TRANSPORT, weights and state may be spoiled, and all that is
 * left is to destroy.
 */

/* Exchanges that can be under way at once. */
#define OPTIM_LANES 16

/* With 0 bytes there is no message. It has no size. */
typedef struct optim_message {
    void *memory;
    size_t bytes;
} optim_message;

/* What a transport can do for an optimizer on a GPU. */
typedef enum optim_reach {
    /* Messages are in host memory, to and from which the optimizer copies them. */
    OPTIM_REACH_HOST = 0,
    /* They are in the GPU's memory, and ready. `stream` is NULL, as it is above and on the CPU. */
    OPTIM_REACH_GPU = 1,
    /* They are in the GPU's memory, and exchanges are queued on streams and can be captured, as
     * NCCL's are. Such a transport cannot serve the CPU. */
    OPTIM_REACH_STREAM = 2
} optim_reach;

/* How ranks reach each other. A function returns NULL, or a text that says why it failed and lasts
 * until the next call. All are called on the thread that uses the optimizer. */
typedef struct optim_collectives {
    size_t size;
    void *user; /* for `open` alone */

    /* Makes a link that no other traffic uses. It fails on all ranks or on none. */
    const char *(*open)(void *user, void **link, int32_t *rank, int32_t *rank_count);

    /* Replaces each value, in host memory, with its maximum over all ranks, and waits for that. */
    const char *(*maximum)(void *link, int64_t *values, int32_t count);

    /* Starts to send sends[r] to rank r and to receive receives[r] from it, after the work on
     * `stream`. Only ranks with a message take part, and none has one for itself. Between two
     * ranks, the messages of a lane arrive in order. The arrays go away after the call.
     *
     * Any two ranks start the exchanges that they share in the same order, whatever the lanes, and
     * with sizes that match. So a transport needs no tags, and may run one exchange at a time. */
    const char *(*start)(void *link, int32_t lane, const optim_message *sends,
                         const optim_message *receives, void *stream);

    /* Waits for the lane's exchange; under OPTIM_REACH_STREAM, makes `stream` wait. Other lanes
     * must make progress meanwhile. It comes once after each `start`, before the lane is used
     * again. */
    const char *(*wait)(void *link, int32_t lane, void *stream);

    /* After a failure it is called at once, and must stop any exchange that is under way. */
    void (*close)(void *link);

    /* Optional, for a transport that cannot always stop one. It comes just before `close`, and
     * returns false if a message's memory may still be used. The optimizer then never frees its own
     * memory, not even in optim_destroy. */
    bool (*stop)(void *link);

    optim_reach reach; /* the same on all ranks, if it is OPTIM_REACH_STREAM on any */

    /* The rest are optional, and only for OPTIM_REACH_STREAM. */

    /* Says whether an exchange has failed since it was queued. It does not wait. */
    const char *(*check)(void *link);

    /* From now until `close` returns, or this comes again, call reason_to_stop(argument) several
     * times a second, on any one thread at a time, even while the optimizer's thread is blocked. A
     * text means that the exchanges may never end: stop them, and fail with it from then on.
     * Without this there is no timeout, and the other ranks may hang after an abort. */
    void (*watch)(void *link, const char *(*reason_to_stop)(void *argument), void *argument);

    /* For ranks on several machines, and for native_collectives. Each takes the place of a `start`
     * in which all ranks take part, and `parts` has one part for each rank, end to end. The first
     * replaces this rank's part with its sum over all ranks. The second fills in the others. */
    const char *(*start_reduce_scatter)(void *link, int32_t lane, void *parts, size_t part_elements,
                                        optim_dtype dtype, void *stream);
    const char *(*start_all_gather)(void *link, int32_t lane, void *parts, size_t part_bytes,
                                    void *stream);

    /* The name of this rank's machine. It is read only while the optimizer is being created. */
    const char *machine;
} optim_collectives;

#define OPTIM_COLLECTIVES_INIT .size = sizeof(optim_collectives)

/* Either way, gradients are summed in f32, or in f64 if they are that. */
typedef enum optim_sum_order {
    /* By the transport's reduce-scatter if the ranks are on several machines, with at least two on
     * each. That sends far less between machines. Otherwise as below, which is then as fast. */
    OPTIM_SUM_FASTEST = 0,
    /* In the order of the ranks, which gives the bits of one process. */
    OPTIM_SUM_IN_RANK_ORDER = 1
} optim_sum_order;

/* The same on all ranks. Of the results, the buckets change only the rounding of the norm. */
typedef struct optim_shard_options {
    size_t size;
    int64_t bucket_bytes;      /* of gradient, for all ranks together; 0 lets the library choose */
    int32_t buckets_in_flight; /* at most OPTIM_LANES; 1 overlaps nothing; 0 as above */

    /* The rest are for NCCL, or any other transport with OPTIM_REACH_STREAM. */

    /* All ranks abort if a call's exchanges have not ended after this long, as when a rank has died
     * or is late. 0 stands for 1800, and INFINITY for no limit. */
    double timeout_seconds;
    /* Use its own reduce-scatter and all-gather for dense tensors, wherever the ranks are, and sum
     * gradients in their own dtype. For 16-bit gradients that is the fastest way, but coarse. */
    bool native_collectives;
    /* Compare the ranks on the host in every collective call, as other transports do. A difference,
     * or bad input on one rank, is then an error on all that changes nothing. Each call waits. */
    bool compare_every_call;
    optim_sum_order sum_order; /* for dense gradients without native_collectives */
} optim_shard_options;

#define OPTIM_SHARD_OPTIONS_INIT .size = sizeof(optim_shard_options)

/* optim_create, as a collective call. `options` may be NULL. All ranks run on CPUs, or all on GPUs.
 * State in your own buffers, writing OPTIM_MASTER, and optim_apply_linear are refused later. */
OPTIM_API optim_status optim_create_sharded(const optim_collectives *collectives,
                                            const optim_shard_options *options,
                                            optim_context *context, const optim_config *config,
                                            optim_optimizer **optimizer);

/* The elements of a tensor whose state this rank keeps: all of them, without sharding. They are the
 * ones that optim_read_state and optim_write_state reach, by their indices in the whole tensor, and
 * that the state pointers of optim_get_tensor cover. */
typedef struct optim_shard {
    size_t size;
    int64_t first;
    int64_t count; /* may be 0 */
} optim_shard;

#define OPTIM_SHARD_INIT .size = sizeof(optim_shard)

OPTIM_API optim_status optim_get_shard(const optim_optimizer *optimizer, int64_t id,
                                       optim_shard *shard);

#ifdef __cplusplus
}
#endif

#endif
