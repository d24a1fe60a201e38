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

/* The vector from element i on goes into `floats`, or if that is NULL, into `sums`. */
LANEWISE void measure_vector(reals g, int64_t i, reals scale, struct lane_sums *sums,
                             struct float_lanes *floats, reals *largest) {
    const uint64_t lane = (uint64_t)i % NORM_LANES;
    if (floats)
        add_square_to_floats(g, &floats->sums[lane / LANES], &floats->errors[lane / LANES],
                             largest);
    else
        measure_lanes(g, scale, &sums->squares[lane], largest);
}

LANEWISE void measure_as(int dtype, const char *grad, int64_t count, double scale,
                         struct lane_sums *sums, struct float_lanes *floats) {
    const struct layout layout = layout_of_grad(dtype);
    const int64_t line_elements = CACHE_LINE_BYTES / dtype_bytes(dtype);
    const reals scales = splat((real)scale);
    reals largest = splat(0);
    int64_t i = 0;
    for (; i + line_elements <= count; i += line_elements) {
        prefetch_for_measure(grad + i * dtype_bytes(dtype), count == CHUNK_ELEMENTS);
        UNROLLED
        for (int64_t k = 0; k < line_elements; k += LANES)
            measure_vector(load_grad(grad, i + k, layout), i + k, scales, sums, floats, &largest);
    }
    for (; i < count; i += LANES)
        measure_vector(i + LANES <= count ? load_grad(grad, i, layout)
                                          : load_last_grad(grad, i, count, layout),
                       i, scales, sums, floats, &largest);
    for (int lane = 0; lane < LANES; lane++)
        if ((double)largest[lane] > sums->largest)
            sums->largest = (double)largest[lane];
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
