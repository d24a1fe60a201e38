/* The weights' part of the packed loops. Only bf16 ones gain from a line.
 *
 * A part of cpu/loops/loops.c, so it has no guard. */

/* Of the elements as floats. */
LANEWISE struct line joined_halves(halves low, halves high) {
    return (struct line){{(words)low_halves((struct line){{(words)low, (words)high}}),
                          (words)high_halves((struct line){{(words)low, (words)high}})}};
}

/* nearest_bf16, for the halves of a number. */
LANEWISE halves nearest_halves(halves low, halves high) {
    return high + (mean_halves(low, (high & 1) + 0x7ffe) >> 15);
}

LANEWISE struct line with_master_line(halves weights, struct line master, struct layout layout) {
    const halves low = low_halves(master), high = high_halves(master);
    const halves rounded_up = high + 1 + (halves)(low == 0);
    const halves is_current = has_stochastic_weights(layout)
                                  ? (halves)((high == weights) | (rounded_up == weights))
                                  : (halves)(nearest_halves(low, high) == weights);
    return joined_halves(low & is_current, (high & is_current) | (weights & ~is_current));
}

LANEWISE struct line load_weight_line(const struct buffers *at, int64_t i, struct layout layout) {
    const halves weights = load_halves(at->of[WEIGHTS], i);
    if (!uses(layout, MASTER))
        return widened(weights);
    if (has_f32_master(layout))
        return with_master_line(weights, load_line_as(OPTIM_F32, at->of[MASTER], i), layout);
    const halves remainder = layout.master == OPTIM_MASTER_SPLIT8
                                 ? load_bytes(at->of[MASTER], i, false) << 8
                                 : load_halves(at->of[MASTER], i);
    return joined_halves(remainder, weights + (halves)((signed_halves)remainder >> 15));
}

LANEWISE void store_weight_line(const struct buffers *at, int64_t i, struct layout layout,
                                struct line x, struct line phase, const struct rule *rule) {
    if (has_f32_master(layout)) {
        store_reals(at->of[MASTER], i, from_bits(in_order(x).of[0]));
        store_reals(at->of[MASTER], i + LANES, from_bits(in_order(x).of[1]));
    }
    if (has_stochastic_weights(layout)) {
        store_halves(at->of[WEIGHTS], i,
                     high_halves(dithered_line(x, noise_of(phase, rule->weight_drift), 16)));
        return;
    }
    if (layout.master == OPTIM_MASTER_SPLIT8)
        x = dithered_line(x, noise_of(phase, rule->weight_drift), 8);
    const halves low = low_halves(x), high = high_halves(x);
    store_halves(at->of[WEIGHTS], i,
                 has_split_master(layout) ? high + (low >> 15) : nearest_halves(low, high));
    if (layout.master == OPTIM_MASTER_SPLIT8)
        store_bytes(at->of[MASTER], i, low >> 8);
    else if (layout.master == OPTIM_MASTER_SPLIT16)
        store_halves(at->of[MASTER], i, low);
}

LANEWISE reals moved_weights(reals p, reals direction, struct layout layout,
                             const struct rule *rule) {
    const struct values x = {.p = p, .direction = direction};
    return adam(x, rule, layout, UPDATE_PARAMETERS).p;
}

LANEWISE void move_unpacked_line(const struct buffers *at, int64_t line, struct layout layout,
                                 const struct rule *rule, struct line direction) {
    direction = in_order(direction);
    UNROLLED
    for (int64_t k = 0, i = line; k < 2; k++, i += LANES) {
        const struct noise noise = noise_at(at, i, rule);
        const reals p = flushed(load_weights(at, i, layout));
        store_weights(at, i, layout, moved_weights(p, from_bits(direction.of[k]), layout, rule),
                      &noise);
    }
}

LANEWISE void move_line(const struct buffers *at, int64_t i, struct layout layout,
                        const struct rule *rule, struct line direction, struct line phase) {
    if (layout.weights == OPTIM_BF16) {
        struct line p = load_weight_line(at, i, layout);
        UNROLLED
        for (int k = 0; k < 2; k++)
            p.of[k] =
                bits_of(moved_weights(operand(p, k), from_bits(direction.of[k]), layout, rule));
        if (__builtin_expect(!has_nan(p), 1)) {
            store_weight_line(at, i, layout, p, phase, rule);
            return;
        }
    }
    move_unpacked_line(at, i, layout, rule, direction);
}

/* -- The stages beside compact moments. */

LANEWISE void move_batch_as(const struct batch *batch, struct layout layout, bool is_cautious) {
    const struct buffers at = *batch->at;
    struct rule rule = batch->rule;
    rule.is_cautious = is_cautious;
    layout.moment1 = layout.moment2 = OPTIM_FORMAT_BF16; /* any that is compact */
    FOR_EACH_LINE (batch, k, i) {
        const struct pending *line = &batch->of[k];
        struct line direction = line->direction;
        UNROLLED
        for (int half = 0; half < 2; half++)
            if (DIVIDES_LATE)
                direction.of[half] = bits_of(direction_from(from_bits(direction.of[half]),
                                                            from_bits(line->root.of[half]), &rule));
        move_line(&at, i, layout, &rule, direction, line->phase);
    }
}

VARIANT_BODY void move_batch(const struct batch *batch, struct layout layout) {
    if (batch->rule.is_cautious)
        move_batch_as(batch, layout, true);
    else
        move_batch_as(batch, layout, false);
}

/* An m that forgets is the gradient with its decay. */
VARIANT_BODY void couple_batch(struct batch *batch, struct layout layout) {
    const struct buffers at = *batch->at;
    struct rule rule = batch->rule;
    rule.shifts_grad = false;
    rule.couples_decay = rule.forgets_moment1 = true;
    FOR_EACH_LINE (batch, k, i) {
        const struct line g = load_grad_line(stretch, stretch->grad_dtype, i - stretch->first);
        struct line p = {0};
        if (layout.weights == OPTIM_BF16)
            p = load_weight_line(&at, i, layout);
        if (layout.weights != OPTIM_BF16 || (has_split_master(layout) && has_nan(p)))
            p = parted(load_weights(&at, i, layout), load_weights(&at, i + LANES, layout));
        UNROLLED
        for (int half = 0; half < 2; half++) {
            const struct values x = {.p = operand(p, half), .g = operand(g, half)};
            batch->of[k].direction.of[half] = bits_of(adam(x, &rule, layout, UPDATE_MOMENTS).m);
        }
    }
}

VARIANT_BODY void average_batch(const struct batch *batch, struct layout layout) {
    const struct buffers at = *batch->at;
    const reals share = splat((real)batch->coefficients->ema_share);
    FOR_EACH_LINE (batch, k, i) {
        update_ema_lanes(&at, i, layout, share);
        update_ema_lanes(&at, i + LANES, layout, share);
    }
}

/* Calls X(name, dtype, master) for each format of weights. */
#define EACH_PACKED_WEIGHTS(X)                                                                     \
    X(f32, OPTIM_F32, OPTIM_MASTER_NONE)                                                           \
    X(f16, OPTIM_F16, OPTIM_MASTER_NONE)                                                           \
    X(f16_master, OPTIM_F16, OPTIM_MASTER_F32)                                                     \
    X(bf16, OPTIM_BF16, OPTIM_MASTER_NONE)                                                         \
    X(bf16_master, OPTIM_BF16, OPTIM_MASTER_F32)                                                   \
    X(split16, OPTIM_BF16, OPTIM_MASTER_SPLIT16)                                                   \
    X(split8, OPTIM_BF16, OPTIM_MASTER_SPLIT8)                                                     \
    X(stochastic, OPTIM_BF16, OPTIM_MASTER_STOCHASTIC)                                             \
    X(stochastic_master, OPTIM_BF16, OPTIM_MASTER_F32_STOCHASTIC)

#define DEFINE_STAGES(name, dtype, master)                                                         \
    static void couple_##name(struct batch *batch) {                                               \
        couple_batch(batch, uniform_layout(dtype, master, OPTIM_FORMAT_FULL, false));              \
    }                                                                                              \
    static void move_##name(const struct batch *batch) {                                           \
        move_batch(batch, uniform_layout(dtype, master, OPTIM_FORMAT_FULL, false));                \
    }                                                                                              \
    static void average_##name(const struct batch *batch) {                                        \
        average_batch(batch, uniform_layout(dtype, master, OPTIM_FORMAT_FULL, false));             \
    }
EACH_PACKED_WEIGHTS(DEFINE_STAGES)
#undef DEFINE_STAGES

static const struct weight_stages {
    void (*couple)(struct batch *batch);
    void (*move)(const struct batch *batch);
    void (*average)(const struct batch *batch);
} weight_stages[OPTIM_BF16 + 1][STEP_COUNTS - FIRST_MASTER] = {
#define AS_STAGES(name, dtype, master)                                                             \
    [dtype][master] = {couple_##name, move_##name, average_##name},
    EACH_PACKED_WEIGHTS(AS_STAGES)
#undef AS_STAGES
};

/* -- The whole loop for bf16 weights with f32 moments. */

LANEWISE reals update_full_moments(const struct buffers *at, int64_t i, struct layout layout,
                                   const struct rule *rule) {
    const struct layout in_f32 = full_layout(layout.amsgrad);
    const struct values x = stepped(rule->couples_decay ? load_weights(at, i, layout) : splat(0),
                                    load_grad(at->of[GRAD], i, layout), load_moments(at, i, in_f32),
                                    in_f32, rule, UPDATE_MOMENTS);
    const struct noise noise = no_noise();
    store_moments(at, i, true, in_f32, &x, &noise, 1);
    return adam(x, rule, in_f32, FIND_DIRECTION).direction;
}

/* With few registers, the weights have a pass of their own, so that their rounding does not wait
 * for the divider. */
LANEWISE void update_mastered_batch(const struct buffers *at, const struct buffers *ahead,
                                    int64_t first, int64_t lines, struct layout layout,
                                    const struct rule *rule) {
    const uint32_t to_next_line = PACKED_ELEMENTS * PHASE_SPREAD;
    words spread = spread_at(at, first, 2 * lane_indices(), rule);
    struct line directions[TILE_ELEMENTS / PACKED_ELEMENTS];
    ROLLED
    for (int64_t k = 0, i = first; k < lines; k++, i += PACKED_ELEMENTS) {
        prefetch_elements_of(ahead, i, PACKED_ELEMENTS, layout);
        const reals low = update_full_moments(at, i, layout, rule);
        const reals high = update_full_moments(at, i + LANES, layout, rule);
        if (HAS_SPARE_REGISTERS) {
            move_line(at, i, layout, rule, parted(low, high), phase_of_line(spread));
            spread += to_next_line;
        } else {
            directions[k] = (struct line){{bits_of(low), bits_of(high)}};
        }
    }
    for (int64_t k = 0; !HAS_SPARE_REGISTERS && k < lines; k++, spread += to_next_line)
        move_line(at, first + k * PACKED_ELEMENTS, layout, rule,
                  parted(from_bits(directions[k].of[0]), from_bits(directions[k].of[1])),
                  phase_of_line(spread));
}

/* update_lines for such a variant. */
LANEWISE void update_mastered_lines(struct buffers at, struct buffers ahead, int64_t count,
                                    struct layout layout, const struct rule *rule) {
    int64_t done = 0;
    while (count - done >= PACKED_ELEMENTS) {
        const int64_t lines =
            lesser((count - done) / PACKED_ELEMENTS, TILE_ELEMENTS / PACKED_ELEMENTS);
        update_mastered_batch(&at, &ahead, done, lines, layout, rule);
        if (rule->zeroes_grad)
            memset(at.of[GRAD] + offset_of_element(layout, GRAD, done), 0,
                   (size_t)bytes_of_elements(layout, GRAD, lines * PACKED_ELEMENTS));
        done += lines * PACKED_ELEMENTS;
    }
    if (PACKED_BLOCKS > 1 && done < count) {
        prefetch_elements_of(&ahead, done, LINE_ELEMENTS, layout);
        update_line(&at, done, layout, rule);
    }
}
