/* The build defines ISA_HEADER, PRECISION, and LOOPS as the name of the table at the end. */
#include "cpu/loops.h"

#include "base/heap.h"

#include ISA_HEADER

#include "fused/update.h"

#ifndef AHEAD
#define AHEAD 1024
#endif
enum {
    DTYPE = IS_F64 ? OPTIM_F64 : OPTIM_F32,
    LINE_ELEMENTS = CACHE_LINE_BYTES / sizeof(real),
    /* The hardware prefetcher stops at each page, and knows nothing of the next tensor. */
    PREFETCH_ELEMENTS = AHEAD / sizeof(real),
    /* A single stream needs as many lines under way as the update has in all. */
    MEASURE_PREFETCH_BYTES = 4096
};

/* Updates `count` elements, a whole number of cache lines, while it prefetches as many. */
LANEWISE void update_lines(struct buffers at, struct buffers ahead, int64_t count,
                           struct layout layout, const struct rule *rule) {
    for (int64_t i = 0; i < count; i += LINE_ELEMENTS) {
        UNROLLED
        for (int b = 0; b < BUFFER_KINDS; b++)
            if (element_bytes(layout, b))
                __builtin_prefetch((const void *)((uintptr_t)ahead.of[b] +
                                                  (uintptr_t)(i * element_bytes(layout, b))));
        UNROLLED
        for (int lane = 0; lane < LINE_ELEMENTS; lane += LANES)
            update_lanes(&at, i + lane, layout, rule);
    }
}

/* The last part of a run prefetches the start of the next. */
LANEWISE void update_whole_lines(const struct run *run, int64_t count, struct layout layout,
                                 const struct coefficients *coefficients) {
    const struct rule rule = rule_from(coefficients);
    const int64_t last_part = lesser(count, PREFETCH_ELEMENTS);
    struct buffers at = run->buffers;
    struct buffers ahead = advanced(at, layout, last_part);
    int64_t part = count - last_part;
    ROLLED
    for (int pass = 0; pass < 2; pass++) {
        update_lines(at, ahead, part, layout, &rule);
        at = advanced(at, layout, part);
        ahead = run->next;
        part = last_part;
    }
}

static __attribute__((noinline)) void update_any_layout(const struct run *run, int64_t count,
                                                        const struct coefficients *coefficients) {
    update_whole_lines(run, count, run->layout, coefficients);
}

/* Less than a line goes through a padded copy, so nothing past a buffer's end is touched. */
static __attribute__((noinline)) void update_tail(const struct run *run, int64_t first,
                                                  const struct coefficients *coefficients) {
    _Alignas(CACHE_LINE_BYTES) char padded[BUFFER_KINDS][CACHE_LINE_BYTES] = {{0}};
    const struct buffers tail = advanced(run->buffers, run->layout, first);
    struct run copy = *run;
    size_t bytes[BUFFER_KINDS];
    for (int b = 0; b < BUFFER_KINDS; b++) {
        bytes[b] = (size_t)((run->count - first) * element_bytes(run->layout, b));
        copy.buffers.of[b] = padded[b];
        if (bytes[b])
            memcpy(padded[b], tail.of[b], bytes[b]);
    }
    update_any_layout(&copy, LINE_ELEMENTS, coefficients);
    for (int b = 0; b < BUFFER_KINDS; b++)
        if (is_written(run->layout, b, coefficients->zeroes_grad))
            memcpy(tail.of[b], padded[b], bytes[b]);
}

/* Takes the loop that is specialized for this dtype and master, if the run has them. */
LANEWISE bool update_if(int dtype, int master, const struct run *run, int64_t count,
                        const struct coefficients *coefficients) {
    if (!same_layout(run->layout, uniform_layout(dtype, master, run->layout.amsgrad)))
        return false;
    if (run->layout.amsgrad)
        update_whole_lines(run, count, uniform_layout(dtype, master, true), coefficients);
    else
        update_whole_lines(run, count, uniform_layout(dtype, master, false), coefficients);
    return true;
}

static void update(const struct run *run, const struct coefficients *coefficients) {
    const int64_t whole = run->count - run->count % LINE_ELEMENTS;
    if (!update_if(DTYPE, OPTIM_MASTER_NONE, run, whole, coefficients) &&
        (IS_F64 || !update_if(OPTIM_BF16, OPTIM_MASTER_F32, run, whole, coefficients)))
        update_any_layout(run, whole, coefficients);
    if (whole < run->count)
        update_tail(run, whole, coefficients);
}

/* Lanes past the gradient's end are zero. */
LANEWISE reals load_last_grad(const char *grad, int64_t first, int64_t end, struct layout layout) {
    const int width = element_bytes(layout, GRAD);
    _Alignas(VECTOR_BYTES) char padded[VECTOR_BYTES] = {0};
    memcpy(padded, grad + first * width, (size_t)((end - first) * width));
    return load_grad(padded, 0, layout);
}

LANEWISE void measure_as(int dtype, const char *grad, int64_t count, double scale,
                         struct lane_sums *sums) {
    const struct layout layout = uniform_layout(dtype, OPTIM_MASTER_NONE, false);
    const reals scales = splat((real)scale);
    reals largest = splat(0);
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        __builtin_prefetch((const void *)((uintptr_t)grad + (uintptr_t)(i * dtype_bytes(dtype)) +
                                          MEASURE_PREFETCH_BYTES));
        measure_lanes(load_grad(grad, i, layout), scales, &sums->squares[(uint64_t)i % NORM_LANES],
                      &largest);
    }
    if (i < count)
        measure_lanes(load_last_grad(grad, i, count, layout), scales,
                      &sums->squares[i % NORM_LANES], &largest);
    for (int lane = 0; lane < LANES; lane++)
        if ((double)largest[lane] > sums->largest)
            sums->largest = (double)largest[lane];
}

static void measure(const char *grad, int64_t count, struct layout layout, double scale,
                    struct lane_sums *sums) {
    if (layout.grad == DTYPE)
        measure_as(DTYPE, grad, count, scale, sums);
    else if (layout.grad == OPTIM_BF16)
        measure_as(OPTIM_BF16, grad, count, scale, sums);
    else
        measure_as(OPTIM_F16, grad, count, scale, sums);
}

static void add_grad(char *values, const char *grad, int64_t count, struct layout layout) {
    for (int64_t i = 0; i < count; i += LANES) {
        const reals g = i + LANES <= count ? load_grad(grad, i, layout)
                                           : load_last_grad(grad, i, count, layout);
        store_reals(values, i, add(load_reals(values, i), g));
    }
}

static void decode_master(const struct buffers *at, int64_t count, struct layout layout,
                          char *values) {
    for (int64_t i = 0; i < count; i += LANES)
        store_reals(values, i, load_weights(at, i, layout));
}

static void encode_master(const struct buffers *at, int64_t count, struct layout layout,
                          const char *values) {
    for (int64_t i = 0; i < count; i += LANES)
        store_weights(at, i, layout, load_reals(values, i));
}

const struct loops LOOPS = {update, measure, add_grad, decode_master, encode_master};
