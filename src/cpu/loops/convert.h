/* Converting state to and from plain values.
 *
 * A part of cpu/loops/loops.c, so it has no guard. */

static void decode(const struct buffers *at, int buffer, int64_t count, struct layout layout,
                   char *values) {
    for (int64_t i = 0; i < count; i += LANES)
        store_reals(values, i,
                    buffer == MASTER ? load_weights(at, i, layout)
                                     : load_moment(at, buffer, i, layout));
}

static void encode(const struct buffers *at, int buffer, int64_t count, struct layout layout,
                   const char *values) {
    const struct noise noise = no_noise();
    /* The other moment's codes must stay. */
    if (buffer != MOMENT1)
        layout.moment1 = OPTIM_FORMAT_NONE;
    if (buffer == MOMENT1 || buffer == MASTER)
        layout.moment2 = OPTIM_FORMAT_NONE;
    for (int64_t i = 0; i < count; i += LINE_ELEMENTS) {
        struct levels levels[LINE_VECTORS] = {0};
        for (int64_t k = 0; k < LINE_VECTORS; k++) {
            reals x = load_reals(values, i + k * LANES);
            if (buffer == MOMENT2 || buffer == MOMENT2_MAX)
                x = choose(x == splat(0), splat(0), x); /* -0 would be taken for a NaN */
            if (buffer == MASTER)
                store_weights(at, i + k * LANES, layout, x, &noise);
            else
                store_moment(at, buffer, i + k * LANES, layout, x, &noise, &levels[k]);
        }
        finish_blocks(at, i, 1, layout, &levels);
    }
}
