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
    PREFETCH_ELEMENTS = AHEAD / sizeof(real)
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
        if (is_written(run->layout, b))
            memcpy(tail.of[b], padded[b], bytes[b]);
}

static void update(const struct run *run, const struct coefficients *coefficients) {
    const struct layout plain = {.weights = DTYPE};
    const struct layout amsgrad = {.weights = DTYPE, .amsgrad = true};
    const int64_t whole = run->count - run->count % LINE_ELEMENTS;

    if (same_layout(run->layout, plain))
        update_whole_lines(run, whole, plain, coefficients);
    else if (same_layout(run->layout, amsgrad))
        update_whole_lines(run, whole, amsgrad, coefficients);
    else
        update_any_layout(run, whole, coefficients);
    if (whole < run->count)
        update_tail(run, whole, coefficients);
}

const struct loops LOOPS = {.update = update};
