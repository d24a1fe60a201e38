/* The inner loops. loops.c is compiled once for each instruction set and precision. */
#ifndef CPU_LOOPS_LOOPS_H
#define CPU_LOOPS_LOOPS_H

#include "base/heap.h"
#include "fused/coefficients.h"
#include "fused/ema.h"
#include "fused/gather.h"
#include "fused/grad_sum.h"
#include "fused/rows.h"

/* Consecutive elements of one tensor. */
struct run {
    struct buffers buffers;
    struct buffers next; /* what the thread will update soon; only prefetched */
    int64_t count;
    struct layout layout;
    bool is_cached; /* the step is small enough to stay in the last cache; only for prefetching */
};

/* Each listed row is a miss in the cache and in the TLB, so several must be under way at once. */
enum { ROWS_AHEAD = 10 };

static inline int64_t entry_ahead(const struct sparse_item *item, int64_t entry) {
    return lesser(entry + ROWS_AHEAD, item->count - 1);
}

/* A chunk's share of the norm, part of the way through. */
struct lane_sums {
    _Alignas(64) double squares[NORM_LANES];
    double largest;
};

/* A buffer that is said to be padded has room up to a multiple of this many elements. */
enum { PADDING_ELEMENTS = BLOCK_ELEMENTS };

/* `count` columns of the entries [entry, end) of a sparse gradient, which all have the same row. */
struct row_part {
    const struct device_tensor *tensor;
    const struct sparse_item *item;
    int64_t entry, end;
    int64_t column, count;
};

/* Padded values on the stack, in which repeated rows are summed as they are needed. */
enum { ROW_TILE_ELEMENTS = 4 * NORM_LANES };

struct row_tile {
    _Alignas(CACHE_LINE_BYTES) char values[(ROW_TILE_ELEMENTS + PADDING_ELEMENTS) * sizeof(double)];
};

/* All of them expect fp_mode_set(true). A value is a float, or a double under f64. */
struct loops {
    void (*update)(const struct run *run, const struct coefficients *coefficients);
    /* Entries [first, end) of a sparse gradient. Neither bound may part the entries of a row. */
    void (*update_rows)(const struct device_tensor *tensor, const struct sparse_item *item,
                        int64_t first, int64_t end, const struct coefficients *coefficients);
    /* Starts the average of weights that are not updated, and moves it `share` of the way. */
    void (*move_ema)(const struct buffers *at, int64_t count, struct layout layout, double share);
    /* `grad` starts at lane 0. */
    void (*measure)(const char *grad, int64_t count, struct layout layout, double scale,
                    struct lane_sums *sums);
    /* The sum of lanes, in the norm's order and in any mode. It overwrites them. Their count is a
     * power of two, and at least PADDING_ELEMENTS. */
    double (*fold)(double *lanes, int count);
    /* It expects fp_mode_set(false), and zeroes nothing. Without noise it rounds to nearest. */
    void (*accumulate)(const struct addition *addition, bool is_noisy);
    /* Sums the entries in order, into padded values. */
    void (*merge)(char *values, const struct row_part *part);
    /* Elements [first, end) of the sum of gradients, taken in order, over a divisor. */
    void (*average)(char *values, const char *const *grads, int64_t grad_count, int64_t first,
                    int64_t end, int dtype, double divisor);

    /* Only in f32. Between padded values and a moment or the master, in padded buffers that start a
     * block. `at` also has those that it is coded together with. */
    void (*decode)(const struct buffers *at, int buffer, int64_t count, struct layout layout,
                   char *values);
    void (*encode)(const struct buffers *at, int buffer, int64_t count, struct layout layout,
                   const char *values);
    /* Each becomes `times` over `over` of itself, worked out in double and in any mode. */
    void (*scale)(float *values, int64_t count, double times, double over);
    /* Blocks [first, end) of the new tensor. */
    void (*gather_moments)(const struct gather *gather, int64_t first, int64_t end);
    /* From a coded sum, at the start of a block, to padded values in bf16 or f32. Both are exact.
     */
    void (*decode_sum)(const char *codes, const uint8_t *bases, int64_t count, int dtype,
                       char *values);
};

#endif
