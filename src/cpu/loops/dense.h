/* Updating a run of consecutive elements.
 *
 * A part of cpu/loops/loops.c, so it has no guard. */

enum {
    BATCH_LINES = 16,
    /* The hardware prefetcher stops at each page, and knows nothing of the next tensor. */
    PREFETCH_ELEMENTS = 512 / sizeof(real),
    /* The hardware gets no hold on a run this short, so the whole of the next is prefetched. */
    SHORT_RUN_ELEMENTS = PAGE_BYTES / sizeof(real),
    EMA_TILE_ELEMENTS = 1024 / sizeof(real)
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

LANEWISE void update_line(const struct buffers *at, const struct buffers *ahead, int64_t i,
                          struct layout layout, const struct rule *rule,
                          struct levels levels[LINE_VECTORS]) {
    prefetch_elements_of(ahead, i, LINE_ELEMENTS, layout);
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
    for (int64_t i = 0; !has_blocks(layout) && i < count; i += LINE_ELEMENTS)
        update_line(&at, &ahead, i, layout, rule, levels[0]);
    for (int64_t first = 0; has_blocks(layout) && first < lines; first += BATCH_LINES) {
        const int64_t batch = lesser(lines - first, BATCH_LINES);
        ROLLED
        for (int64_t k = 0; k < batch; k++)
            update_line(&at, &ahead, (first + k) * LINE_ELEMENTS, layout, rule, levels[k]);
        finish_blocks(&at, first * LINE_ELEMENTS, batch, layout, levels);
    }
}

#ifdef PACKED_PRIMITIVES
#include "cpu/loops/packed.h"
#endif

/* Returns how many elements it did. Only a variant's loop may leave some. */
LANEWISE int64_t update_part(struct buffers at, struct buffers ahead, int64_t count,
                             struct layout layout, bool is_variant, const struct rule *rule) {
#ifdef PACKED_PRIMITIVES
    if (is_variant && has_packed_loop(layout))
        return update_packed_lines(at, ahead, count, layout, rule);
#else
    (void)is_variant;
#endif
    update_lines(at, ahead, count, layout, rule);
    return count;
}

/* The same for the start of a run, whose last part prefetches the start of the next. */
LANEWISE int64_t update_whole_lines(const struct run *run, int64_t count, struct layout layout,
                                    bool is_variant, const struct rule *rule) {
    const int64_t distance = (int64_t)PREFETCH_ELEMENTS * (has_compact_moments(layout) ? 4 : 1);
    const int64_t last_part = count <= SHORT_RUN_ELEMENTS ? count : distance;
    struct buffers at = run->buffers;
    struct buffers ahead = advanced(at, layout, last_part);
    int64_t part = count - last_part;
    ROLLED
    for (int pass = 0; pass < 2; pass++) {
        const int64_t done = update_part(at, ahead, part, layout, is_variant, rule);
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

/* Every buffer is in the precision of the arithmetic. */
LANEWISE struct layout full_layout(bool amsgrad) {
    return uniform_layout(DTYPE, OPTIM_MASTER_NONE, OPTIM_FORMAT_FULL, amsgrad);
}

/* Returns how many of the `count` elements it did. */
VARIANT_BODY int64_t update_variant(const struct run *run, int64_t count,
                                    const struct coefficients *coefficients, struct layout layout) {
    struct rule rule = plain_rule_from(coefficients, layout);
    /* The shortest loops get a copy without this flag, whose test costs them up to a third. */
    if (same_layout(layout, full_layout(layout.amsgrad)) && !rule.is_cautious) {
        rule.is_cautious = false;
        return update_whole_lines(run, count, layout, true, &rule);
    }
    return update_whole_lines(run, count, layout, true, &rule);
}

typedef int64_t variant_loop(const struct run *run, int64_t count,
                             const struct coefficients *coefficients);

#define DEFINE_LOOP(name, layout)                                                                  \
    static int64_t update_##name(const struct run *run, int64_t count,                             \
                                 const struct coefficients *coefficients) {                        \
        return update_variant(run, count, coefficients, layout);                                   \
    }

#if PRECISION == 32

#define DEFINE_VARIANT(name, ...) DEFINE_LOOP(name, layout_from(__VA_ARGS__))
EACH_VARIANT(DEFINE_VARIANT)

/* NULL if the layout has no loop of its own. */
LANEWISE variant_loop *loop_for(struct layout layout) {
#define AS_LOOP(name, ...) update_##name,
    static variant_loop *const loops[GENERAL_VARIANT + 1] = {EACH_VARIANT(AS_LOOP)};
    return loops[variant_of(layout)];
}

#else

DEFINE_LOOP(f64, full_layout(false))
DEFINE_LOOP(f64_amsgrad, full_layout(true))

LANEWISE variant_loop *loop_for(struct layout layout) {
    if (!same_layout(layout, full_layout(layout.amsgrad)))
        return NULL;
    return layout.amsgrad ? update_f64_amsgrad : update_f64;
}

#endif

/* The first `count` elements of a run, a whole number of lines, by the fastest loop that can. */
LANEWISE void run_fastest_loop(const struct run *run, int64_t count,
                               const struct coefficients *coefficients) {
    variant_loop *loop = is_plain(coefficients) ? loop_for(run->layout) : NULL;
    const int64_t done = loop ? loop(run, count, coefficients) : 0;
    if (done < count) {
        struct run rest = *run;
        rest.buffers = advanced(run->buffers, run->layout, done);
        update_any_layout(&rest, count - done, coefficients);
    }
}

LANEWISE void update_ema_lines(struct buffers at, const char *ahead, int64_t count,
                               struct layout layout, reals share) {
    for (int64_t i = 0; i < count; i += LINE_ELEMENTS) {
        __builtin_prefetch((const void *)((uintptr_t)ahead + (uintptr_t)i * sizeof(real)));
        UNROLLED
        for (int64_t k = 0; k < LINE_VECTORS; k++)
            update_ema_lanes(&at, i + k * LANES, layout, share);
    }
}

/* The average follows the update by a few lines, while their weights are still in the first cache.
 * So it costs only its own bytes, and the loops need no second form. */
static __attribute__((noinline)) void update_with_ema(const struct run *run, int64_t count,
                                                      const struct coefficients *coefficients) {
    const reals share = splat((real)coefficients->ema_share);
    struct run tile = *run;
    for (int64_t done = 0; done < count; done += EMA_TILE_ELEMENTS) {
        const int64_t here = lesser(count - done, EMA_TILE_ELEMENTS);
        tile.next = done + here < count ? advanced(tile.buffers, run->layout, here) : run->next;
        if (coefficients->starts_ema || has_unstarted_end(tile.buffers.of[EMA], here, run->layout))
            for (int64_t i = 0; i < here; i += LANES)
                start_ema_lanes(&tile.buffers, i, run->layout);
        run_fastest_loop(&tile, here, coefficients);
        if (run->layout.weights == DTYPE)
            update_ema_lines(tile.buffers, tile.next.of[EMA], here, full_layout(false), share);
        else
            update_ema_lines(tile.buffers, tile.next.of[EMA], here, run->layout, share);
        tile.buffers = tile.next;
    }
}

LANEWISE void dispatch_lines(const struct run *run, int64_t count,
                             const struct coefficients *coefficients) {
    if (run->layout.ema)
        update_with_ema(run, count, coefficients);
    else
        run_fastest_loop(run, count, coefficients);
}

/* Less than a line goes through a padded copy, so nothing past a buffer's end is touched. */
struct padded_line {
    _Alignas(CACHE_LINE_BYTES) char of[BUFFER_KINDS][CACHE_LINE_BYTES];
    size_t bytes[BUFFER_KINDS];
};

LANEWISE struct buffers pad(struct padded_line *line, const struct buffers *tail, int64_t count,
                            struct layout layout) {
    struct buffers copy = *tail;
    memset(line->of, 0, sizeof line->of);
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++) {
        line->bytes[b] = (size_t)bytes_of_elements(layout, b, count);
        copy.of[b] = line->of[b];
        if (line->bytes[b])
            memcpy(line->of[b], tail->of[b], line->bytes[b]);
    }
    return copy;
}

static __attribute__((noinline)) void update_tail(const struct run *run, int64_t first,
                                                  const struct coefficients *coefficients) {
    const struct buffers tail = advanced(run->buffers, run->layout, first);
    struct padded_line line;
    struct run copy = *run;
    copy.buffers = pad(&line, &tail, run->count - first, run->layout);
    dispatch_lines(&copy, LINE_ELEMENTS, coefficients);
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++)
        if (is_written(copy.layout, b, coefficients->zeroes_grad))
            memcpy(tail.of[b], line.of[b], line.bytes[b]);
}

static void update(const struct run *run, const struct coefficients *coefficients) {
    const int64_t whole = run->count - run->count % LINE_ELEMENTS;
    if (whole > 0)
        dispatch_lines(run, whole, coefficients);
    if (whole < run->count)
        update_tail(run, whole, coefficients);
}
