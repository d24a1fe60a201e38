/* The stages for compact moments, one for each pair of formats.
 *
 * A part of cpu/loops/loops.c, so it has no guard. */

LANEWISE bool is_8bit_pair(struct layout layout) {
    return layout.moment1 == OPTIM_FORMAT_8BIT && layout.moment2 == OPTIM_FORMAT_8BIT;
}

/* -- Bases. */

LANEWISE words unit_of(const struct batch *batch, int which, int64_t k) {
    return splat_for_blocks(&batch->units[which][k * PACKED_BLOCKS]);
}

/* The units become floors, or the scales of a linear m. A maximum is the middle of its level. */
LANEWISE void load_bases(struct batch *batch, int which, int format) {
    const bool is_scale = which == M && is_linear(format);
    const uint32_t factor = is_scale ? 1U << LEVEL_SHIFT : 0x10001U << OCTAVE_PLACE;
    const uint32_t term = is_scale
                              ? (uint32_t)(LOWEST_SCALE - 8 * (32 - format_bits(format))) * factor
                          : format == OPTIM_FORMAT_8BIT_AMSGRAD ? 0x10001U << (MAXIMUM_PLACE - 1)
                                                                : 0;
    FOR_EACH_STRETCH (batch, stretch, k) {
        const uint8_t *bases = base_of(batch->at, MOMENT1 + which, stretch->first);
        uint32_t *units = &batch->units[which][k * PACKED_BLOCKS];
        __builtin_prefetch(base_of(batch->ahead, MOMENT1 + which, stretch->ahead));
        int64_t block = 0;
        for (; block + LANES <= each * PACKED_BLOCKS; block += LANES)
            store_reals((char *)units, block,
                        from_bits(load_u8((const char *)bases, block) * factor + term));
        for (; block < each * PACKED_BLOCKS; block++)
            units[block] = bases[block] * factor + term;
        k += each;
    }
}

static void store_new_bases(const struct batch *batch, int which) {
    FOR_EACH_STRETCH (batch, stretch, k) {
        uint8_t *bases = base_of(batch->at, MOMENT1 + which, stretch->first);
        const uint32_t *found = &batch->bases[which][k * PACKED_BLOCKS];
        int64_t block = 0;
        for (; block + LANES <= each * PACKED_BLOCKS; block += LANES)
            store_u8((char *)bases, block, bits_of(load_reals((const char *)found, block)));
        for (; block < each * PACKED_BLOCKS; block++)
            bases[block] = (uint8_t)found[block];
        k += each;
    }
}

LANEWISE words largest_in_blocks(const struct pending *group, int which) {
    halves x[GROUP_LINES];
    UNROLLED
    for (int k = 0; k < GROUP_LINES; k++)
        x[k] = group[k].sizes[which];
    return largest_in_group(x);
}

LANEWISE words unit_for(words base, int which, struct layout layout) {
    if (which == M && is_linear(layout.moment1))
        return bits_of(divide(splat(2.0F / 3), scale_of(base)));
    const words floor = base << 23 | base << OCTAVE_PLACE;
    return which == V && is_8bit_pair(layout) ? (floor >> LEVEL_PLACE) + 0x10001U : floor;
}

/* Returns false if a block is out of the range that the packed forms know. */
LANEWISE bool find_bases(struct batch *batch, int which, struct layout layout) {
    const int format = format_of(layout, MOMENT1 + which);
    const bool is_scale = which == M && is_linear(format);
    const int limit = is_scale                              ? LARGEST_SCALE
                      : format == OPTIM_FORMAT_8BIT_AMSGRAD ? KNEE_SIZE
                                                            : INFINITE_SIZE;
    const int64_t lines = batch->stretch_count * batch->stretch_lines;
    for (int64_t k = lines; k % GROUP_LINES != 0; k++)
        batch->of[k].sizes[which] = splat_half(0);
    for (int64_t k = 0; k < lines; k += GROUP_LINES) {
        const words largest = largest_in_blocks(&batch->of[k], which);
        if (any_reaches(largest, limit))
            return false;
        const words base = is_scale ? base_for_scale_size(format, largest)
                                    : (words)excess((halves)(largest >> OCTAVE_PLACE),
                                                    splat_half(reach_of(format, MOMENT1 + which)));
        store_reals((char *)batch->bases[which], k * PACKED_BLOCKS, from_bits(base));
        store_reals((char *)batch->units[which], k * PACKED_BLOCKS,
                    from_bits(unit_for(base, which, layout)));
    }
    return true;
}

/* -- From the stored moments to the new ones, and the direction. */

LANEWISE void prefetch_line(const char *buffer, int bits, int64_t i) {
    const uintptr_t start = (uintptr_t)buffer + (uintptr_t)offset_of_code(bits, i);
    UNROLLED
    for (int byte = 0; byte < offset_of_code(bits, PACKED_ELEMENTS); byte += CACHE_LINE_BYTES)
        __builtin_prefetch((const void *)(start + (uintptr_t)byte));
}

LANEWISE void prefetch_moments(const struct buffers *ahead, int64_t i, struct layout layout) {
    UNROLLED
    for (int b = MOMENT1; b <= MOMENT2_MAX; b++)
        prefetch_line(ahead->of[b], element_bits(layout, b), i);
}

/* For the weights' stages, which are so short that it would come in bursts there, and stall. */
LANEWISE void prefetch_weights(const struct batch *batch, int64_t i) {
    const struct buffers *ahead = batch->ahead;
    if (batch->layout.weights == OPTIM_F32)
        prefetch_line(ahead->of[WEIGHTS], 32, i);
    else
        prefetch_line(ahead->of[WEIGHTS], 16, i);
    if (__builtin_expect(!batch->has_more, 1))
        return;
    if (has_f32_master(batch->layout))
        prefetch_line(ahead->of[MASTER], 32, i);
    else if (batch->layout.master == OPTIM_MASTER_SPLIT16)
        prefetch_line(ahead->of[MASTER], 16, i);
    else if (batch->layout.master == OPTIM_MASTER_SPLIT8)
        prefetch_line(ahead->of[MASTER], 8, i);
    if (batch->layout.ema)
        prefetch_line(ahead->of[EMA], 32, i);
}

LANEWISE struct line next_grad_line(const struct stretch *stretch, bool is_coupled, int64_t i,
                                    const struct pending *line) {
    if (stretch->grad_dtype == OPTIM_F32)
        prefetch_line(stretch->grad_ahead, 32, i);
    else
        prefetch_line(stretch->grad_ahead, 16, i);
    return __builtin_expect(is_coupled, 0) ? line->direction
                                           : load_grad_line(stretch, stretch->grad_dtype, i);
}

LANEWISE void load_moment_lines(const struct batch *batch, const struct buffers *at, int64_t k,
                                int64_t i, struct layout layout, struct line *x) {
    const int format = layout.moment2;
    const halves floor = has_bases(format) ? (halves)unit_of(batch, V, k) : splat_half(0);
    const halves maximum =
        layout.amsgrad ? size_from(format, load_codes(format, at->of[MOMENT2_MAX], i), floor)
                       : splat_half(0);
    const halves code = load_codes(format, at->of[MOMENT2], i);
    const halves v = format == OPTIM_FORMAT_8BIT_AMSGRAD ? fraction_of(maximum, code)
                                                         : size_from(format, code, floor);
    x[MAXIMUM] = widened(maximum);
    x[V] = widened(v);
    if (is_linear(layout.moment1))
        x[M] = load_linear_line(at->of[MOMENT1], i, layout.moment1, from_bits(unit_of(batch, M, k)),
                                v);
    else if (layout.moment1 == OPTIM_FORMAT_8BIT)
        x[M] = widened(load_8bit_moment1(at->of[MOMENT1], i, (halves)unit_of(batch, M, k)));
    else
        x[M] = widened(layout.moment1 == OPTIM_FORMAT_NONE ? splat_half(0)
                                                           : load_halves(at->of[MOMENT1], i));
}

LANEWISE void step_line(struct line g, const struct line *old, struct layout layout,
                        const struct rule *rule, struct line *moments, struct pending *line) {
    UNROLLED
    for (int k = 0; k < 2; k++) {
        struct values x = {.g = operand(g, k),
                           .m = operand(old[M], k),
                           .v = operand(old[V], k),
                           .vmax = from_bits(old[MAXIMUM].of[k])};
        x = adam(x, rule, layout, UPDATE_MOMENTS);
        const reals root = root_in(x, layout);
        line->direction.of[k] = bits_of(DIVIDES_LATE ? x.m : direction_from(x.m, root, rule));
        if (DIVIDES_LATE)
            line->root.of[k] = bits_of(root);
        moments[M].of[k] = bits_of(x.m);
        moments[V].of[k] = bits_of(x.v);
        moments[MAXIMUM].of[k] = bits_of(layout.moment2 == OPTIM_FORMAT_8BIT_AMSGRAD
                                             ? larger_or_second(flushed(x.vmax), x.v)
                                             : x.vmax);
    }
    if (__builtin_expect(!rule->paces_moment2, 1))
        return;
    UNROLLED
    for (int k = 0; k < 2; k++)
        moments[V].of[k] = bits_of(paced(operand(moments[V], k), operand(old[V], k), rule));
}

/* For v and its maximum in bf16, with roundable_size done on the halves. */
LANEWISE halves rounded_sizes(struct line x, struct line noise) {
    const halves sizes = high_halves(dithered_line(x, noise, 16));
    return smaller_halves(sizes, splat_half(PLAIN_NAN >> 16));
}

/* Dithering what can be rounded before any base is known fills the time that the divider takes. */
LANEWISE void round_line(struct pending *line, const struct line *moments, struct line phase,
                         struct layout layout, const struct rule *rule) {
    const int format = layout.moment2;
    const struct line m = moments[M], highest = moments[layout.amsgrad ? MAXIMUM : V];
    const struct line noise = noise_of(phase, rule->moment2_drift);
    if (layout.moment1 == OPTIM_FORMAT_BF16 || layout.moment1 == OPTIM_FORMAT_8BIT)
        line->codes[M] = high_halves(
            dithered_line(m, noise_of(phase, rule->moment1_drift), dropped_bits(layout.moment1)));
    if (is_linear(layout.moment1))
        line->m = m;
    if (layout.moment1 == OPTIM_FORMAT_8BIT)
        line->sizes[M] = line->codes[M] & 0x7fff;
    line->sizes[V] = high_halves(dithered_line(highest, noise, dropped_bits(format)));
    if (format == OPTIM_FORMAT_4BIT) {
        line->codes[V] = high_halves(dithered_line(highest, noise, 23));
    } else if (format == OPTIM_FORMAT_8BIT_AMSGRAD) {
        line->v = moments[V];
        line->noise = noise;
    } else if (layout.amsgrad) {
        line->codes[V] = rounded_sizes(moments[V], noise);
    }
}

LANEWISE void make_roundable(struct line *moments) {
    UNROLLED
    for (int k = 0; k < 2; k++) {
        moments[M].of[k] = roundable_bits(from_bits(moments[M].of[k]));
        moments[V].of[k] = roundable_size(from_bits(moments[V].of[k]));
        moments[MAXIMUM].of[k] = roundable_size(from_bits(moments[MAXIMUM].of[k]));
    }
}

/* Moments in bf16 need no further pass. */
LANEWISE void store_bf16_lines(const struct buffers *at, int64_t i, const struct line *moments,
                               struct line phase, struct layout layout, const struct rule *rule) {
    const struct line noise = noise_of(phase, rule->moment2_drift);
    if (uses(layout, MOMENT1))
        store_halves(
            at->of[MOMENT1], i,
            high_halves(dithered_line(moments[M], noise_of(phase, rule->moment1_drift), 16)));
    store_halves(at->of[MOMENT2], i, rounded_sizes(moments[V], noise));
    if (layout.amsgrad)
        store_halves(at->of[MOMENT2_MAX], i, rounded_sizes(moments[MAXIMUM], noise));
}

/* Beside blocks, it returns false if an m is NaN. Any other NaN has no low bits, so no carry from
 * below can hide it from find_bases. `dtype` is the batch's usual_dtype, or else ANY_BATCH. */
LANEWISE bool find_directions_as(struct batch *batch, struct layout layout, int dtype) {
    const struct buffers at = *batch->at, ahead = *batch->ahead;
    struct rule rule = batch->rule;
    const bool is_coupled = dtype == ANY_BATCH && rule.couples_decay;
    const int master_bytes = element_bytes(batch->layout, MASTER);
    const char *master_ahead = master_bytes ? ahead.of[MASTER] : ahead.of[WEIGHTS];
    rule.shifts_grad = rule.couples_decay = false;
    rule.forgets_moment1 = layout.moment1 == OPTIM_FORMAT_NONE;
    rule.paces_moment2 &= dtype == ANY_BATCH && is_one_of(layout.moment2, FORMATS_WITH_FACTORS);
    if (is_coupled)
        rule.grad_factor = splat(1);

    FOR_EACH_STRETCH (batch, stretch, k) {
        struct stretch own = *stretch;
        if (dtype != ANY_BATCH)
            own.grad_dtype = dtype;
        words spread = spread_at(&at, own.first, 2 * lane_indices(), &rule);
        FOR_LINES_OF (stretch, k, i) {
            const int64_t later = i - own.first + own.ahead;
            struct pending *line = &batch->of[k];
            struct line old[MAXIMUM + 1], moments[MAXIMUM + 1];
            if (dtype == ANY_BATCH)
                prefetch_weights(batch, later);
            else
                prefetch_line(ahead.of[WEIGHTS], 8 * dtype_bytes(dtype), later);
            if (dtype == OPTIM_BF16)
                prefetch_line(master_ahead, 8, later * master_bytes);
            if (!has_blocks(layout))
                prefetch_moments(&ahead, later, layout);
            const struct line g = next_grad_line(&own, is_coupled, i - own.first, line);
            load_moment_lines(batch, &at, k, i, layout, old);
            step_line(g, old, layout, &rule, moments, line);
            if (__builtin_expect(has_nan(moments[M]), 0)) {
                if (has_blocks(layout))
                    return false;
                make_roundable(moments);
            }
            const struct line phase = phase_of_line(spread);
            spread += PACKED_ELEMENTS * PHASE_SPREAD;
            if (dtype != OPTIM_F32 || is_linear(layout.moment1))
                line->phase = phase;
            if (has_blocks(layout))
                round_line(line, moments, phase, layout, &rule);
            else
                store_bf16_lines(&at, i, moments, phase, layout, &rule);
        }
    }
    return true;
}

/* The tests in that loop cost it up to a seventh, so the usual pairs have copies without them. */
LANEWISE bool find_directions(struct batch *batch, struct layout layout) {
    const bool is_usual_pair = layout.moment1 == layout.moment2 && !is_linear(layout.moment1);
    if (is_usual_pair && batch->usual_dtype == OPTIM_F32)
        return find_directions_as(batch, layout, OPTIM_F32);
    if (is_usual_pair && batch->usual_dtype == OPTIM_BF16)
        return find_directions_as(batch, layout, OPTIM_BF16);
    return find_directions_as(batch, layout, ANY_BATCH);
}

/* -- From those to codes. */

/* Finds the codes of v and its maximum. Returns a size in the octave of the stored v. */
LANEWISE halves code_moment2(const struct batch *batch, int64_t k, struct layout layout,
                             halves *codes) {
    const struct pending *line = &batch->of[k];
    const int format = layout.moment2;
    const halves size = line->sizes[V];
    if (format == OPTIM_FORMAT_BF16) {
        codes[MAXIMUM] = size;
        return codes[V] = layout.amsgrad ? line->codes[V] : size;
    }
    const halves floor = (halves)unit_of(batch, V, k), raised = larger_sizes(size, floor);
    codes[V] =
        code_of_size(format, size, format == OPTIM_FORMAT_4BIT ? line->codes[V] : size, floor);
    if (format != OPTIM_FORMAT_8BIT_AMSGRAD)
        return format == OPTIM_FORMAT_8BIT ? unless_zero(raised, codes[V])
                                           : size_from(format, codes[V], floor);
    codes[MAXIMUM] = codes[V];
    codes[V] = code_of_fraction(line->v, raised, line->noise);
    return fraction_of(raised, codes[V]);
}

/* A linear m is measured in roots of the stored v, so that is coded first. */
LANEWISE void scale_moment1(struct batch *batch, struct layout layout) {
    const words drift = batch->rule.moment1_drift;
    FOR_EACH_LINE (batch, k, i) {
        struct pending *line = &batch->of[k];
        halves codes[MAXIMUM + 1] = {0};
        line->m = line_in_roots(line->m, code_moment2(batch, k, layout, codes));
        line->codes[V] = codes[V];
        if (layout.amsgrad)
            line->codes[MAXIMUM] = codes[MAXIMUM];
        line->noise = noise_of(line->phase, drift);
        line->sizes[M] = needed_scales(layout.moment1, line->m, line->noise);
    }
}

LANEWISE halves code_moment1(const struct batch *batch, int64_t k, int format) {
    const struct pending *line = &batch->of[k];
    if (!has_bases(format))
        return format == OPTIM_FORMAT_NONE ? splat_half(0) : line->codes[M];
    return is_linear(format)
               ? code_of_linear(format, line->m, unit_of(batch, M, k), line->noise)
               : code_of_8bit_moment1(line->codes[M], line->sizes[M], (halves)unit_of(batch, M, k));
}

LANEWISE void store_moment_line(const struct batch *batch, int64_t k, const struct buffers *at,
                                int64_t i, struct layout layout) {
    const struct pending *line = &batch->of[k];
    if (is_8bit_pair(layout)) {
        store_8bit_pair(at, i, line->codes[M], line->sizes, (halves)unit_of(batch, M, k),
                        (halves)unit_of(batch, V, k));
        return;
    }
    halves codes[MAXIMUM + 1] = {code_moment1(batch, k, layout.moment1)};
    if (!is_linear(layout.moment1))
        code_moment2(batch, k, layout, codes);
    UNROLLED
    for (int which = M; which <= MAXIMUM; which++)
        if (uses(layout, MOMENT1 + which))
            store_codes(format_of(layout, MOMENT1 + which), at->of[MOMENT1 + which], i,
                        which > M && is_linear(layout.moment1) ? line->codes[which] : codes[which]);
}

LANEWISE void store_moment_lines(const struct batch *batch, struct layout layout) {
    const struct buffers at = *batch->at, ahead = *batch->ahead;
    FOR_EACH_STRETCH (batch, stretch, k) {
        const int64_t distance = stretch->ahead - stretch->first;
        FOR_LINES_OF (stretch, k, i) {
            prefetch_moments(&ahead, i + distance, layout);
            store_moment_line(batch, k, &at, i, layout);
        }
    }
}

/* -- The stages. */

/* Stores the moments, and leaves the directions and the phases in the batch. Or it returns false,
 * and has changed nothing. It takes several passes, since as one the chain of dependent
 * instructions would be too long for the CPU to overlap a line with the next. */
VARIANT_BODY bool step_moments(struct batch *batch, struct layout layout) {
    if (has_bases(layout.moment1))
        load_bases(batch, M, layout.moment1);
    if (has_bases(layout.moment2))
        load_bases(batch, V, layout.moment2);
    if (!has_blocks(layout))
        return find_directions(batch, layout);
    if (!find_directions(batch, layout) || !find_bases(batch, V, layout))
        return false;
    if (is_linear(layout.moment1))
        scale_moment1(batch, layout);
    if (has_bases(layout.moment1) && !find_bases(batch, M, layout))
        return false;

    store_moment_lines(batch, layout);
    if (has_bases(layout.moment1))
        store_new_bases(batch, M);
    if (has_bases(layout.moment2))
        store_new_bases(batch, V);
    return true;
}

/* Calls X(moment1, moment2, amsgrad) for each pair that has a stage. */
/* clang-format off */
#define EACH_PACKED_PAIR(X)                                                                        \
    WITH_8BIT_MOMENT2(X, NONE)         X(NONE, 4BIT, 0)         WITH_BF16_MOMENT2(X, NONE)         \
    WITH_8BIT_MOMENT2(X, BF16)                                  WITH_BF16_MOMENT2(X, BF16)         \
    WITH_8BIT_MOMENT2(X, 8BIT)                                  X(8BIT, BF16, 1)                   \
    WITH_8BIT_MOMENT2(X, 8BIT_LINEAR)  X(8BIT_LINEAR, 4BIT, 0)  X(8BIT_LINEAR, BF16, 1)            \
    WITH_8BIT_MOMENT2(X, 4BIT)         X(4BIT, 4BIT, 0)
/* clang-format on */
#define WITH_BF16_MOMENT2(X, moment1) X(moment1, BF16, 0) X(moment1, BF16, 1)
#define WITH_8BIT_MOMENT2(X, moment1) X(moment1, 8BIT, 0) X(moment1, 8BIT_AMSGRAD, 1)

#define DEFINE_STAGE(moment1, moment2, amsgrad)                                                    \
    static bool step_##moment1##_##moment2##_##amsgrad(struct batch *batch) {                      \
        return step_moments(batch,                                                                 \
                            layout_from(OPTIM_F32, OPTIM_F32, OPTIM_MASTER_NONE,                   \
                                        OPTIM_FORMAT_##moment1, OPTIM_FORMAT_##moment2, amsgrad)); \
    }
EACH_PACKED_PAIR(DEFINE_STAGE)
#undef DEFINE_STAGE

typedef bool moment_stage(struct batch *batch);

static moment_stage *const moment_stages[FIRST_MASTER][FIRST_MASTER][2] = {
#define AS_STAGE(moment1, moment2, amsgrad)                                                        \
    [OPTIM_FORMAT_##moment1][OPTIM_FORMAT_##moment2][amsgrad] =                                    \
        step_##moment1##_##moment2##_##amsgrad,
    EACH_PACKED_PAIR(AS_STAGE)
#undef AS_STAGE
};
