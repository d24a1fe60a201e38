/* Updating a run of consecutive elements.
 *
 * A part of cpu/loops.c, so it has no guard. */

enum {
    BATCH_LINES = 16,
    /* The hardware prefetcher stops at each page, and knows nothing of the next tensor. */
    PREFETCH_ELEMENTS = 512 / sizeof(real),
    /* The hardware gets no hold on a run this short, so the whole of the next is prefetched. */
    SHORT_RUN_ELEMENTS = PAGE_BYTES / sizeof(real)
};

#if PRECISION == 32
/* Four blocks share one search. Each gives the larger_halves of its levels. */
LANEWISE void find_four_bases(const words highest[4], uint32_t bases[4]) {
    const words four = bases_for(largest_halves_of_four(highest));
    memcpy(bases, &four, 4 * sizeof *bases);
}
#endif

/* Stores any 8-bit moments of up to BATCH_LINES blocks, from element `i` on. */
LANEWISE void finish_blocks(const struct buffers *at, int64_t i, int64_t blocks,
                            struct layout layout, struct levels levels[][LINE_VECTORS]) {
#if PRECISION == 32
    if (!has_blocks(layout))
        return;
    uint32_t bases[BATCH_LINES];
    ROLLED
    for (int64_t first = 0; first < blocks; first += 4) {
        words highest[4];
        UNROLLED
        for (int k = 0; k < 4; k++) {
            const struct levels *block = levels[lesser(first + k, blocks - 1)];
            highest[k] = block[0].both;
            UNROLLED
            for (int vector = 1; vector < LINE_VECTORS; vector++)
                highest[k] = larger_halves(highest[k], block[vector].both);
        }
        find_four_bases(highest, &bases[first]);
    }
    ROLLED
    for (int64_t block = 0; block < blocks; block++) {
        UNROLLED
        for (int64_t k = 0; k < LINE_VECTORS; k++)
            store_codes(at, i + block * LINE_ELEMENTS + k * LANES, layout, levels[block][k],
                        bases[block]);
    }
#else
    (void)at, (void)i, (void)blocks, (void)layout, (void)levels;
#endif
}

LANEWISE void prefetch_line(const struct buffers *ahead, int64_t i, struct layout layout) {
    UNROLLED
    for (int b = 0; b < MOMENT1_BASES; b++)
        if (uses(layout, b))
            __builtin_prefetch((const void *)((uintptr_t)ahead->of[b] +
                                              (uintptr_t)offset_of_element(layout, b, i)));
}

LANEWISE void update_line(const struct buffers *at, const struct buffers *ahead, int64_t i,
                          struct layout layout, const struct rule *rule,
                          struct levels levels[LINE_VECTORS]) {
    prefetch_line(ahead, i, layout);
    UNROLLED
    for (int64_t k = 0; k < LINE_VECTORS; k++)
        levels[k] = update_lanes(at, i + k * LANES, layout, rule);
}

/* Updates `count` elements, a whole number of lines, while it prefetches as many. Blocks are
 * finished in a loop of their own: one chain of dependent instructions for both halves would be too
 * long for the CPU to overlap with the next. */
LANEWISE void update_lines(struct buffers at, struct buffers ahead, int64_t count,
                           struct layout layout, const struct rule *rule) {
    const int64_t lines = count / LINE_ELEMENTS;
    struct levels levels[BATCH_LINES][LINE_VECTORS];
    for (int64_t line = 0; !has_blocks(layout) && line < lines; line++)
        update_line(&at, &ahead, line * LINE_ELEMENTS, layout, rule, levels[0]);
    for (int64_t first = 0; has_blocks(layout) && first < lines; first += BATCH_LINES) {
        const int64_t batch = lesser(lines - first, BATCH_LINES);
        ROLLED
        for (int64_t k = 0; k < batch; k++)
            update_line(&at, &ahead, (first + k) * LINE_ELEMENTS, layout, rule, levels[k]);
        finish_blocks(&at, first * LINE_ELEMENTS, batch, layout, levels);
    }
}

#ifdef COMPACT_HEADER
#include COMPACT_HEADER
#endif

/* Returns how many elements it did. Only a hot layout's loop may leave some. */
LANEWISE int64_t update_part(struct buffers at, struct buffers ahead, int64_t count,
                             struct layout layout, bool is_hot, const struct rule *rule) {
#ifdef COMPACT_HEADER
    if (is_hot && has_compact_moments(layout))
        return update_compact_lines(at, ahead, count, layout, rule);
    if (is_hot && layout.weights == OPTIM_BF16)
        return update_mastered_lines(at, ahead, count, layout, rule);
#else
    (void)is_hot;
#endif
    update_lines(at, ahead, count, layout, rule);
    return count;
}

/* The same for the start of a run, whose last part prefetches the start of the next. */
LANEWISE int64_t update_whole_lines(const struct run *run, int64_t count, struct layout layout,
                                    bool is_hot, const struct rule *rule) {
    const int64_t distance = (int64_t)PREFETCH_ELEMENTS * (has_compact_moments(layout) ? 4 : 1);
    const int64_t last_part = count <= SHORT_RUN_ELEMENTS ? count : distance;
    struct buffers at = run->buffers;
    struct buffers ahead = advanced(at, layout, last_part);
    int64_t part = count - last_part;
    ROLLED
    for (int pass = 0; pass < 2; pass++) {
        const int64_t done = update_part(at, ahead, part, layout, is_hot, rule);
        if (done < part)
            return pass * (count - last_part) + done;
        at = advanced(at, layout, part);
        ahead = run->next;
        part = last_part;
    }
    return count;
}

static __attribute__((noinline)) void update_any_layout(const struct run *run, int64_t count,
                                                        const struct coefficients *coefficients) {
    const struct rule rule = rule_from(coefficients);
    update_whole_lines(run, count, run->layout, false, &rule);
}

/* Less than a line goes through a padded copy, so nothing past a buffer's end is touched. */
static __attribute__((noinline)) void update_tail(const struct run *run, int64_t first,
                                                  const struct coefficients *coefficients) {
    _Alignas(CACHE_LINE_BYTES) char padded[BUFFER_KINDS][CACHE_LINE_BYTES] = {{0}};
    const struct buffers tail = advanced(run->buffers, run->layout, first);
    struct run copy = *run;
    copy.buffers.noise_position = tail.noise_position;
    size_t bytes[BUFFER_KINDS];
    for (int b = 0; b < BUFFER_KINDS; b++) {
        bytes[b] = (size_t)bytes_of_elements(run->layout, b, run->count - first);
        copy.buffers.of[b] = padded[b];
        if (bytes[b])
            memcpy(padded[b], tail.of[b], bytes[b]);
    }
    update_any_layout(&copy, LINE_ELEMENTS, coefficients);
    for (int b = 0; b < BUFFER_KINDS; b++)
        if (is_written(run->layout, b, coefficients->zeroes_grad))
            memcpy(tail.of[b], padded[b], bytes[b]);
}

/* What the specialized loops leave out, since it is rare. */
LANEWISE bool is_plain(const struct coefficients *coefficients) {
    return !coefficients->shifts_grad && !coefficients->forgets_moment1;
}

LANEWISE struct rule plain_rule_from(const struct coefficients *coefficients,
                                     struct layout layout) {
    struct rule rule = rule_from(coefficients);
    /* Hiding where the constants came from keeps GCC from working them out again for each line. */
    if (layout.weights != DTYPE || needs_noise(layout))
        __asm__("" : "+m"(rule));
    rule.shifts_grad = rule.forgets_moment1 = false;
    return rule;
}

LANEWISE struct layout specialized_layout(int index) {
    return IS_F64 ? uniform_layout(OPTIM_F64, OPTIM_MASTER_NONE, OPTIM_FORMAT_FULL, index)
                  : hot_layout(index);
}

/* As one number, a layout takes one comparison. After six, GCC would take the loop for a rare one,
 * and compile it for size. */
LANEWISE int packed(struct layout layout) {
    return layout.weights | layout.grad << 4 | layout.master << 8 | layout.moment1 << 12 |
           layout.moment2 << 16 | layout.amsgrad << 20;
}

_Static_assert(HOT_LAYOUTS <= MOST_UNROLLED, "or no layout below would be a constant");

/* Returns how many elements a specialized loop did. */
LANEWISE int64_t update_hot_layout(const struct run *run, int64_t count,
                                   const struct coefficients *coefficients) {
    const int wanted = is_plain(coefficients) ? packed(run->layout) : -1;
    int64_t done = 0;
    UNROLLED
    for (int index = 0; index < (IS_F64 ? 2 : HOT_LAYOUTS); index++) {
        const struct layout layout = specialized_layout(index);
        if (packed(layout) == wanted) {
            const struct rule rule = plain_rule_from(coefficients, layout);
            done = update_whole_lines(run, count, layout, true, &rule);
        }
    }
    return done;
}

static void update(const struct run *run, const struct coefficients *coefficients) {
    const int64_t whole = run->count - run->count % LINE_ELEMENTS;
    const int64_t done = whole > 0 ? update_hot_layout(run, whole, coefficients) : 0;
    if (done < whole) {
        struct run rest = *run;
        rest.buffers = advanced(run->buffers, run->layout, done);
        update_any_layout(&rest, whole - done, coefficients);
    }
    if (whole < run->count)
        update_tail(run, whole, coefficients);
}
