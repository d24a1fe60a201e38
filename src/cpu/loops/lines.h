/* Updating a cache line's worth of elements at a time, from memory to memory.
 *
 * A part of cpu/loops/loops.c, so it has no guard. */

/* What a loop in several passes takes at once. It stays in the first cache between them. */
enum { TILE_LINES = 16, TILE_ELEMENTS = TILE_LINES * LINE_ELEMENTS };

/* For a `count` of one line or two. */
LANEWISE void prefetch_elements_of(const struct buffers *ahead, int64_t i, int64_t count,
                                   struct layout layout) {
    UNROLLED
    for (int b = 0; b < MOMENT1_BASES; b++) {
        const uintptr_t start =
            (uintptr_t)ahead->of[b] + (uintptr_t)offset_of_element(layout, b, i);
        if (uses(layout, b))
            __builtin_prefetch((const void *)start);
        if (count > LINE_ELEMENTS && bytes_of_elements(layout, b, count) > CACHE_LINE_BYTES)
            __builtin_prefetch((const void *)(start + CACHE_LINE_BYTES));
    }
}

/* Any blocks are stored once the whole line is known. */
LANEWISE void update_line(const struct buffers *at, int64_t line, struct layout layout,
                          const struct rule *rule) {
    struct values x[LINE_VECTORS];
    struct noise noise[LINE_VECTORS];
    UNROLLED
    for (int64_t k = 0, i = line; k < LINE_VECTORS; k++, i += LANES) {
        x[k] = stepped(load_weights(at, i, layout), load_grad(at->of[GRAD], i, layout),
                       load_moments(at, i, layout), layout, rule, ALL_STAGES);
        noise[k] = needs_noise(layout) ? noise_at(at, i, rule) : no_noise();
        store_weights(at, i, layout, x[k].p, &noise[k]);
        if (!has_blocks(layout))
            store_moments(at, i, true, layout, &x[k], &noise[k], 1);
        if (rule->zeroes_grad && layout.grad != NO_GRAD)
            store_zeros(layout.grad, at->of[GRAD], i);
    }
    if (has_blocks(layout))
        store_moments(at, line, true, layout, x, noise, LINE_VECTORS);
}

/* Updates `count` elements, a whole number of lines, while it prefetches as many. */
LANEWISE void update_lines(struct buffers at, struct buffers ahead, int64_t count,
                           struct layout layout, const struct rule *rule) {
    for (int64_t i = 0; i < count; i += LINE_ELEMENTS) {
        prefetch_elements_of(&ahead, i, LINE_ELEMENTS, layout);
        update_line(&at, i, layout, rule);
    }
}

/* Comes before the update of `count` elements from `first` on. */
LANEWISE void start_ema_if_due(const struct buffers *at, int64_t first, int64_t count,
                               struct layout layout, bool is_due) {
    if (is_due || has_unstarted_end(at->of[EMA] + first * (int64_t)sizeof(real), count, layout))
        for (int64_t i = first; i < first + count; i += LANES)
            start_ema_lanes(at, i, layout);
}

/* Every buffer is in the precision of the arithmetic. */
LANEWISE struct layout full_layout(bool amsgrad) {
    return uniform_layout(DTYPE, OPTIM_MASTER_NONE, OPTIM_FORMAT_FULL, amsgrad);
}

/* Less than a line goes through a padded copy, so nothing past a buffer's end is touched. */
struct padded_line {
    _Alignas(CACHE_LINE_BYTES) char of[BUFFER_KINDS][CACHE_LINE_BYTES];
    size_t bytes[BUFFER_KINDS];
};

LANEWISE struct buffers pad(struct padded_line *line, const struct buffers *tail, int64_t count,
                            struct layout layout) {
    struct buffers copy = *tail;
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++) {
        line->bytes[b] = (size_t)bytes_of_elements(layout, b, count);
        copy.of[b] = line->of[b];
        if (uses(layout, b))
            fill_line(line->of[b], tail->of[b], line->bytes[b]);
        if (is_half_byte(element_bits(layout, b)) && count % 2)
            line->of[b][count / 2] &= 15;
    }
    return copy;
}

/* Copies the line back, from buffer `first` on. Half a byte that no element has is left as zero. */
LANEWISE void unpad(struct padded_line *line, const struct buffers *tail, int64_t count,
                    struct layout layout, int first, bool zeroes_grad) {
    UNROLLED
    for (int b = first; b < BUFFER_KINDS; b++) {
        if (is_half_byte(element_bits(layout, b)) && count % 2)
            line->of[b][count / 2] &= 15;
        if (uses(layout, b) && (b != GRAD || zeroes_grad))
            copy_from_line(tail->of[b], line->of[b], line->bytes[b]);
    }
}
