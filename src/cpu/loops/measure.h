/* Summing the squares of a gradient.
 *
 * A part of cpu/loops/loops.c, so it has no guard. */

#include "fused/float_squares.h"

enum {
    /* A single stream needs as many lines under way as the update has in all. */
    MEASURE_PREFETCH_BYTES = 4096,
    /* Zen fetches several streams half as fast again as one. */
    MEASURE_STREAMS = VECTOR_BYTES == 32 ? 4 : 1,
    MEASURE_STREAM_BYTES = 16384
};

/* In a long gradient, the lines of one window of memory prefetch the next as several streams. */
LANEWISE void prefetch_for_measure(const char *line, bool is_long) {
    if (MEASURE_STREAMS == 1 || !is_long) {
        __builtin_prefetch((const void *)((uintptr_t)line + MEASURE_PREFETCH_BYTES));
        return;
    }
    const uintptr_t window = (uintptr_t)MEASURE_STREAMS * MEASURE_STREAM_BYTES;
    const uintptr_t offset = (uintptr_t)line % window, index = offset / CACHE_LINE_BYTES;
    __builtin_prefetch((const void *)((uintptr_t)line - offset + window +
                                      index % MEASURE_STREAMS * MEASURE_STREAM_BYTES +
                                      index / MEASURE_STREAMS * CACHE_LINE_BYTES));
}

/* The lanes of a 16-bit gradient, while they are summed in floats. */
struct float_lanes {
    reals sums[NORM_LANES / LANES], errors[NORM_LANES / LANES];
};

/* A vector goes into `floats`, or if that is NULL, into `sums`. */
LANEWISE void measure_vector(reals g, uint64_t lane, reals scale, struct lane_sums *sums,
                             struct float_lanes *floats, reals *largest) {
    if (floats)
        add_square_to_floats(g, &floats->sums[lane / LANES], &floats->errors[lane / LANES],
                             largest);
    else
        measure_lanes(g, scale, &sums->squares[lane], largest);
}

LANEWISE void note_largest(reals largest, struct lane_sums *sums) {
    UNROLLED
    for (int gap = LANES / 2; gap > 0; gap /= 2) {
        reals partner = largest;
        UNROLLED
        for (int lane = 0; lane < LANES; lane++)
            partner[lane] = largest[lane ^ gap];
        largest = larger_or_second(partner, largest);
    }
    sums->largest = (double)largest[0] > sums->largest ? (double)largest[0] : sums->largest;
}

/* 16-bit sizes are compared as integers, twice as many at once and beside the adders. A NaN then
 * hides the other sizes of its place, but the chunk has overflowed anyway. */
LANEWISE void take_in_sizes(words *sizes, const char *line) {
#if PRECISION == 32
    UNROLLED
    for (int64_t k = 0; k < LINE_VECTORS; k++)
        *sizes = larger_halves(*sizes, bits_of(load_reals(line, k * LANES)) & 0x7fff7fffU);
#else
    (void)sizes, (void)line;
#endif
}

LANEWISE void measure_as(int dtype, const char *grad, int64_t count, double scale,
                         struct lane_sums *sums, struct float_lanes *floats) {
    const struct layout layout = layout_of_grad(dtype);
    const int64_t line_elements = CACHE_LINE_BYTES / dtype_bytes(dtype);
    const reals scales = splat((real)scale);
    reals largest = splat(0), unused = splat(0);
    words sizes = splat_word(0);
    int64_t i = 0;
    for (; i + line_elements <= count; i += line_elements) {
        prefetch_for_measure(grad + i * dtype_bytes(dtype), count == CHUNK_ELEMENTS);
        UNROLLED
        for (int64_t k = 0; k < line_elements; k += LANES)
            measure_vector(load_grad(grad, i + k, layout), (uint64_t)i % NORM_LANES + (uint64_t)k,
                           scales, sums, floats, floats ? &unused : &largest);
        if (floats)
            take_in_sizes(&sizes, grad + i * dtype_bytes(dtype));
    }
    const words pairs = sizes;
    for (int64_t k = 0; floats && k < 2; k++)
        largest = larger_or_second(load_grad((const char *)&pairs, k * LANES, layout), largest);
    for (; i < count; i += LANES)
        measure_vector(i + LANES <= count ? load_grad(grad, i, layout)
                                          : load_last_grad(grad, i, count, layout),
                       (uint64_t)i % NORM_LANES, scales, sums, floats, &largest);
    note_largest(largest, sums);
}

/* For a whole chunk. */
LANEWISE void measure_narrow(int dtype, const char *grad, int64_t count, struct lane_sums *sums) {
    const int64_t vectors = divide_up(lesser(count, NORM_LANES), LANES);
    struct float_lanes floats;
    for (int64_t k = 0; k < vectors; k++)
        floats.sums[k] = floats.errors[k] = splat(0);
    measure_as(dtype, grad, count, 1, sums, &floats);
    if (!squares_suit_floats(sums->largest)) {
        measure_as(dtype, grad, count, 1, sums, NULL);
        return;
    }
    for (int64_t k = 0; k < vectors; k++) {
        add_products(&sums->squares[k * LANES], floats.sums[k], splat(1));
        add_products(&sums->squares[k * LANES], floats.errors[k], splat(1));
    }
}

static void measure(const char *grad, int64_t count, struct layout layout, double scale,
                    struct lane_sums *sums) {
    if (IS_F64 || layout.grad == DTYPE)
        measure_as(DTYPE, grad, count, scale, sums, NULL);
    else if (layout.grad == OPTIM_BF16)
        measure_narrow(OPTIM_BF16, grad, count, sums);
    else
        measure_narrow(OPTIM_F16, grad, count, sums);
}

static double fold(double *lanes, int count) {
    typedef double doubles __attribute__((vector_size(VECTOR_BYTES), aligned(8), may_alias));
    enum { WIDTH = VECTOR_BYTES / sizeof(double) };
    doubles *x = (doubles *)lanes;
    for (int half = count / WIDTH / 2; half > 0; half /= 2)
        for (int k = 0; k < half; k++)
            x[k] += x[k + half];
    doubles last = x[0];
    UNROLLED
    for (int half = WIDTH / 2; half > 0; half /= 2) {
        doubles upper = last;
        UNROLLED
        for (int lane = 0; lane < WIDTH; lane++)
            upper[lane] = last[lane ^ half];
        last += upper;
    }
    return last[0];
}
