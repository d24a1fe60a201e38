/* Updating a run of consecutive elements, by the fastest loop that can.
 *
 * A part of cpu/loops/loops.c, so it has no guard. */

/* The hardware gets no hold on a run this short, so the whole of the next is prefetched. */
enum { SHORT_RUN_ELEMENTS = PAGE_BYTES / sizeof(real) };

/* In elements. The hardware prefetcher stops at each page, and knows nothing of the next tensor.
 * But it feeds a loop of whole lines best from memory if it is left in the lead: there, on Zen 5,
 * 512 bytes are a tenth slower than no prefetching. */
LANEWISE int64_t prefetch_distance(const struct run *run, struct layout layout) {
    const bool takes_lines = LINE_VECTORS == 1 && layout.weights == DTYPE && !needs_noise(layout);
    return (!takes_lines ? 2048 : run->is_cached ? 512 : 256) / (int64_t)sizeof(real);
}

/* Defines a function that gives `loop` the first `count` elements of a run, and has their last part
 * prefetch the start of the next run. It is a macro so that a variant inlines only the loop that it
 * takes. */
#define DEFINE_SWEEP(name, loop)                                                                   \
    LANEWISE void name(const struct run *run, int64_t count, struct layout layout,                 \
                       const struct rule *rule) {                                                  \
        const int64_t distance = prefetch_distance(run, layout);                                   \
        const int64_t last_part = count <= SHORT_RUN_ELEMENTS ? count : distance;                  \
        struct buffers at = run->buffers;                                                          \
        struct buffers ahead = advanced(at, layout, last_part);                                    \
        int64_t part = count - last_part;                                                          \
        ROLLED                                                                                     \
        for (int pass = 0; pass < 2; pass++) {                                                     \
            loop(at, ahead, part, layout, rule);                                                   \
            at = advanced(at, layout, part);                                                       \
            ahead = run->next;                                                                     \
            part = last_part;                                                                      \
        }                                                                                          \
    }

DEFINE_SWEEP(sweep_lines, update_lines)

#if PRECISION == 64
static __attribute__((noinline)) void update_any_layout(const struct run *run, int64_t count,
                                                        const struct coefficients *coefficients) {
    const struct rule rule = rule_from(coefficients);
    sweep_lines(run, count, run->layout, &rule);
}
#endif

/* What the specialized loops leave out, since it is rare. */
LANEWISE bool is_plain(const struct coefficients *coefficients) {
    return !coefficients->shifts_grad && !coefficients->forgets_moment1 &&
           coefficients->pace.quiet_share == 0;
}

LANEWISE struct rule plain_rule_from(const struct coefficients *coefficients,
                                     struct layout layout) {
    struct rule rule = rule_from(coefficients);
    /* Hiding where the constants came from keeps GCC from working them out again for each line. */
    if (layout.weights != DTYPE || needs_noise(layout))
        __asm__("" : "+m"(rule));
    rule.shifts_grad = rule.forgets_moment1 = rule.paces_moment2 = false;
    return rule;
}

VARIANT_BODY void update_unpacked(const struct run *run, int64_t count,
                                  const struct coefficients *coefficients, struct layout layout) {
    struct rule rule = plain_rule_from(coefficients, layout);
    /* The shortest loops get copies without these flags, whose tests cost them up to a third. */
    const bool is_short = !uses(layout, MASTER) && !needs_noise(layout) && !rule.is_cautious;
    if (is_short && !rule.couples_decay && !rule.zeroes_grad) {
        rule.is_cautious = rule.couples_decay = rule.zeroes_grad = false;
        sweep_lines(run, count, layout, &rule);
    } else if (is_short) {
        rule.is_cautious = false;
        sweep_lines(run, count, layout, &rule);
    } else {
        sweep_lines(run, count, layout, &rule);
    }
}

typedef void variant_loop(const struct run *run, int64_t count,
                          const struct coefficients *coefficients);

#define DEFINE_LOOP(name, body, layout)                                                            \
    static void update_##name(const struct run *run, int64_t count,                                \
                              const struct coefficients *coefficients) {                           \
        (body)(run, count, coefficients, layout);                                                  \
    }

#if PRECISION == 32

#ifdef PACKED_PRIMITIVES

DEFINE_SWEEP(sweep_mastered_lines, update_mastered_lines)

VARIANT_BODY void update_mastered(const struct run *run, int64_t count,
                                  const struct coefficients *coefficients, struct layout layout) {
    const struct rule rule = plain_rule_from(coefficients, layout);
    sweep_mastered_lines(run, count, layout, &rule);
}

/* Compact moments have stages in place of loops of their own. */
#define HAS_OWN_LOOP(moment2) ((moment2) == OPTIM_FORMAT_FULL)
#define BODY_FOR(weights)                                                                          \
    __builtin_choose_expr((weights) == OPTIM_BF16, update_mastered, update_unpacked)

#else

#define HAS_OWN_LOOP(moment2) true
#define BODY_FOR(weights) update_unpacked

#endif

#define DEFINE_VARIANT(name, weights, grad, master, moment1, moment2, amsgrad)                     \
    DEFINE_LOOP(name, BODY_FOR(weights),                                                           \
                layout_from(weights, grad, master, moment1, moment2, amsgrad))
EACH_VARIANT(DEFINE_VARIANT)

/* NULL if the layout has no loop of its own. */
LANEWISE variant_loop *loop_for(struct layout layout) {
#define AS_LOOP(name, weights, grad, master, moment1, moment2, amsgrad)                            \
    HAS_OWN_LOOP(moment2) ? update_##name : NULL,
    static variant_loop *const loops[GENERAL_VARIANT + 1] = {EACH_VARIANT(AS_LOOP)};
    return loops[variant_of(layout)];
}

#else

DEFINE_LOOP(f64, update_unpacked, full_layout(false))
DEFINE_LOOP(f64_amsgrad, update_unpacked, full_layout(true))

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
    (loop ? loop : update_any_layout)(run, count, coefficients);
}

LANEWISE void update_ema_tile(const struct buffers *at, const char *ahead, int64_t count,
                              struct layout layout, reals share) {
    struct buffers plain = {.of = {[WEIGHTS] = at->of[WEIGHTS], [EMA] = at->of[EMA]}};
#if PRECISION == 32
    struct tile tile;
    if (layout.weights != DTYPE) {
        tile.at = at;
        tile.layout = layout;
        place_tile(&tile, 0, count, WEIGHTS, WEIGHTS);
        load_weight_tile(&tile);
        plain.of[WEIGHTS] = tile.values[WEIGHTS];
    }
#else
    (void)layout;
#endif
    for (int64_t i = 0; i < count; i += LINE_ELEMENTS) {
        __builtin_prefetch((const void *)((uintptr_t)ahead + (uintptr_t)i * sizeof(real)));
        UNROLLED
        for (int64_t k = 0; k < LINE_VECTORS; k++)
            update_ema_lanes(&plain, i + k * LANES, full_layout(false), share);
    }
}

/* The average follows the update by a few lines, while their weights are still in the first cache.
 * So it costs only its own bytes, and the loops need no second form. */
static __attribute__((noinline)) void update_with_ema(const struct run *run, int64_t count,
                                                      const struct coefficients *coefficients) {
    const reals share = splat((real)coefficients->ema_share);
    struct run tile = *run;
    for (int64_t done = 0; done < count; done += TILE_ELEMENTS) {
        const int64_t here = lesser(count - done, TILE_ELEMENTS);
        tile.next = done + here < count ? advanced(tile.buffers, run->layout, here) : run->next;
        start_ema_if_due(&tile.buffers, 0, here, run->layout, coefficients->starts_ema);
        run_fastest_loop(&tile, here, coefficients);
        update_ema_tile(&tile.buffers, tile.next.of[EMA], here, run->layout, share);
        tile.buffers = tile.next;
    }
}

LANEWISE void dispatch_lines(const struct run *run, int64_t count,
                             const struct coefficients *coefficients) {
#ifdef PACKED_PRIMITIVES
    if (has_stages(run->layout, coefficients)) {
        update_blocks(run, count, coefficients);
        return;
    }
#endif
    if (run->layout.ema)
        update_with_ema(run, count, coefficients);
    else
        run_fastest_loop(run, count, coefficients);
}

LANEWISE void update_tail_as(struct layout layout, const struct run *run, int64_t first,
                             const struct coefficients *coefficients) {
    const struct buffers tail = advanced(run->buffers, layout, first);
    const int64_t count = run->count - first;
    struct padded_line line;
    const struct run copy = {pad(&line, &tail, count, layout), run->next, count, layout, true};
    dispatch_lines(&copy, LINE_ELEMENTS, coefficients);
    unpad(&line, &tail, count, layout, WEIGHTS, coefficients->zeroes_grad);
}

/* Working out the buffers' sizes would take most of the time, so the usual layout is a constant. */
static __attribute__((noinline)) void update_tail(const struct run *run, int64_t first,
                                                  const struct coefficients *coefficients) {
    if (same_layout(run->layout, full_layout(false)) && !run->layout.ema)
        update_tail_as(full_layout(false), run, first, coefficients);
    else
        update_tail_as(run->layout, run, first, coefficients);
}

static void update(const struct run *run, const struct coefficients *coefficients) {
    const int64_t whole = run->count - run->count % LINE_ELEMENTS;
    if (whole > 0)
        dispatch_lines(run, whole, coefficients);
    if (whole < run->count)
        update_tail(run, whole, coefficients);
}
