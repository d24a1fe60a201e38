/* Summing the squares of a gradient.
 *
 * A part of cpu/loops.c, so it has no guard. */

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

LANEWISE void measure_as(int dtype, const char *grad, int64_t count, double scale,
                         struct lane_sums *sums) {
    const struct layout layout = layout_of_grad(dtype);
    const int64_t line_elements = CACHE_LINE_BYTES / dtype_bytes(dtype);
    const reals scales = splat((real)scale);
    reals largest = splat(0);
    int64_t i = 0;
    for (; i + line_elements <= count; i += line_elements) {
        double *squares = &sums->squares[(uint64_t)i % NORM_LANES];
        prefetch_for_measure(grad + i * dtype_bytes(dtype), count == CHUNK_ELEMENTS);
        UNROLLED
        for (int64_t k = 0; k < line_elements; k += LANES)
            measure_lanes(load_grad(grad, i + k, layout), scales, squares + k, &largest);
    }
    for (; i < count; i += LANES)
        measure_lanes(i + LANES <= count ? load_grad(grad, i, layout)
                                         : load_last_grad(grad, i, count, layout),
                      scales, &sums->squares[i % NORM_LANES], &largest);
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
