/* The inner loops. loops.c is compiled once for each instruction set and precision. */
#ifndef CPU_LOOPS_H
#define CPU_LOOPS_H

#include "fused/coefficients.h"
#include "fused/rows.h"

/* Consecutive elements of one tensor. */
struct run {
    struct buffers buffers;
    struct buffers next; /* what the thread will update soon; only prefetched */
    int64_t count;
    struct layout layout;
};

/* Each listed row is a miss in the cache and in the TLB, so several must be under way at once. */
enum { ROWS_AHEAD = 6 };

/* A chunk's share of the norm, part of the way through. */
struct lane_sums {
    _Alignas(64) double squares[NORM_LANES];
    double largest;
};

/* A buffer that is said to be padded has room up to a multiple of this many elements. */
enum { PADDING_ELEMENTS = BLOCK_ELEMENTS };

/* All of them expect fp_mode_set(true). A value is a float, or a double under f64. */
struct loops {
    void (*update)(const struct run *run, const struct coefficients *coefficients);
    /* Entries [first, end) of a sparse gradient, none of them repeated, in rows that need no
     * padding. */
    void (*update_rows)(const struct slot *slot, const struct sparse_item *item, int64_t first,
                        int64_t end, const struct coefficients *coefficients);
    /* `grad` starts at lane 0. */
    void (*measure)(const char *grad, int64_t count, struct layout layout, double scale,
                    struct lane_sums *sums);
    /* Adds a gradient to padded values. */
    void (*add_grad)(char *values, const char *grad, int64_t count, struct layout layout);
    /* Elements [first, end) of the sum of gradients, taken in order, over a divisor. */
    void (*average)(char *values, const char *const *grads, int64_t grad_count, int64_t first,
                    int64_t end, int dtype, double divisor);
    /* Between padded values and a moment or the master, in padded buffers that start a block. */
    void (*decode)(const struct buffers *at, int buffer, int64_t count, struct layout layout,
                   char *values);
    void (*encode)(const struct buffers *at, int buffer, int64_t count, struct layout layout,
                   const char *values);
};

#endif
