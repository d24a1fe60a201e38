/* Moving the average of weights that a step does not update.
 *
 * A part of cpu/loops/loops.c, so it has no guard. */

LANEWISE void move_ema_lines(struct buffers at, int64_t count, struct layout layout, real share) {
    for (int64_t i = 0; i < count; i += LANES)
        move_ema_lanes(&at, i, layout, share);
}

static void move_ema(const struct buffers *at, int64_t count, struct layout layout, double share) {
    const int64_t whole = count - count % LINE_ELEMENTS;
    if (layout.weights == DTYPE)
        move_ema_lines(*at, whole, full_layout(false), (real)share);
    else
        move_ema_lines(*at, whole, layout, (real)share);
    if (whole == count)
        return;

    layout.ema = true;
    layout.grad = NO_GRAD;
    layout.moment1 = layout.moment2 = OPTIM_FORMAT_NONE;
    const struct buffers tail = advanced(*at, layout, whole);
    struct padded_line line;
    move_ema_lines(pad(&line, &tail, count - whole, layout), LINE_ELEMENTS, layout, (real)share);
    copy_from_line(tail.of[EMA], line.of[EMA], line.bytes[EMA]);
}
