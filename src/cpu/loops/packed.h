/* The narrow formats of fused/formats, for AVX2 and AVX-512. Widening and narrowing a vector
 * costs them more than the rule does. So a "line" here is a vector of 16-bit lanes, which stays
 * that for as long as it can, and parts into its even and its odd elements, which takes no shuffle.
 *
 * It stores no NaN, and no infinity beside an 8-bit moment: those are left to the tiles,
 * which the tests hold this one to.
 *
 * A part of cpu/loops/loops.c, so it has no guard. */

/* The formats that it knows. */
enum {
    PACKED_FORMATS = 1 << OPTIM_FORMAT_FULL | 1 << OPTIM_FORMAT_BF16 | 1 << OPTIM_FORMAT_8BIT |
                     (MASTER_FORMATS & ((2 << MASTER_ID(OPTIM_MASTER_F32_STOCHASTIC)) - 1))
};

enum { PACKED_ELEMENTS = 2 * LANES, PACKED_BLOCKS = PACKED_ELEMENTS / BLOCK_ELEMENTS };

/* Where a level lies in the high half of a float. */
enum { HALF_LEVEL_SHIFT = LEVEL_SHIFT - 16 };

enum { PACKED_BATCH = TILE_LINES / PACKED_BLOCKS };

typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t signed_halves __attribute__((vector_size(VECTOR_BYTES)));

/* The even elements of a line, then the odd ones. */
struct line {
    words of[2];
};

#include PACKED_PRIMITIVES

LANEWISE struct line widened(halves high) {
    return (struct line){{(words)high << 16, (words)high & 0xffff0000U}};
}

LANEWISE reals operand(struct line x, int k) {
    return flushed(from_bits(x.of[k]));
}

LANEWISE halves load_halves(const char *buffer, int64_t i) {
    return (halves)load_reals(buffer + 2 * i, 0);
}

LANEWISE void store_halves(char *buffer, int64_t i, halves x) {
    store_reals(buffer + 2 * i, 0, (reals)x);
}

LANEWISE struct line load_line_as(int dtype, const char *buffer, int64_t i) {
    if (dtype == OPTIM_BF16)
        return widened(load_halves(buffer, i));
    return parted(load_as(dtype, buffer, i), load_as(dtype, buffer, i + LANES));
}

LANEWISE struct line dithered_line(struct line x, struct line phase, words drift, int dropped) {
    return (struct line){{dithered(x.of[0], phase.of[0] + drift, dropped),
                          dithered(x.of[1], phase.of[1] + drift, dropped)}};
}

/* `spread` is that of the even elements. */
LANEWISE struct line phase_of_line(words spread) {
    return (struct line){{phase_of(spread), phase_of(spread + PHASE_SPREAD)}};
}

/* -- Weights. */

/* Of the elements as floats. */
LANEWISE struct line joined_halves(halves low, halves high) {
    return (struct line){{(words)low_halves((struct line){{(words)low, (words)high}}),
                          (words)high_halves((struct line){{(words)low, (words)high}})}};
}

/* Other weights gain nothing from a line, and take the direction in their own order. */
LANEWISE bool has_packed_weights(struct layout layout) {
    return layout.weights == OPTIM_BF16;
}

LANEWISE struct line load_other_weights(const struct buffers *at, int64_t i, struct layout layout) {
    if (layout.master == OPTIM_MASTER_F32)
        return (struct line){
            {bits_of(load_f32_master(weights_at_element(at, i, OPTIM_F16))),
             bits_of(load_f32_master(weights_at_element(at, i + LANES, OPTIM_F16)))}};
    return (struct line){{bits_of(load_as(layout.weights, at->of[WEIGHTS], i)),
                          bits_of(load_as(layout.weights, at->of[WEIGHTS], i + LANES))}};
}

LANEWISE void store_other_weights(const struct buffers *at, int64_t i, struct layout layout,
                                  struct line x) {
    UNROLLED
    for (int64_t k = 0; k < 2; k++) {
        store_as(layout.weights, at->of[WEIGHTS], i + k * LANES, from_bits(x.of[k]));
        if (layout.master == OPTIM_MASTER_F32)
            store_reals(at->of[MASTER], i + k * LANES, from_bits(x.of[k]));
    }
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
    if (!has_packed_weights(layout)) {
        const struct line p = load_other_weights(at, i, layout);
        return parted(from_bits(p.of[0]), from_bits(p.of[1]));
    }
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

/* For packed weights. */
LANEWISE void store_weight_line(const struct buffers *at, int64_t i, struct layout layout,
                                struct line x, struct line phase, const struct rule *rule) {
    if (has_f32_master(layout)) {
        store_reals(at->of[MASTER], i, from_bits(in_order(x).of[0]));
        store_reals(at->of[MASTER], i + LANES, from_bits(in_order(x).of[1]));
    }
    if (has_stochastic_weights(layout)) {
        store_halves(at->of[WEIGHTS], i,
                     high_halves(dithered_line(x, phase, rule->weight_drift, 16)));
        return;
    }
    if (layout.master == OPTIM_MASTER_SPLIT8)
        x = dithered_line(x, phase, rule->weight_drift, 8);
    const halves low = low_halves(x), high = high_halves(x);
    store_halves(at->of[WEIGHTS], i,
                 has_split_master(layout) ? high + (low >> 15) : nearest_halves(low, high));
    if (layout.master == OPTIM_MASTER_SPLIT8)
        store_high_bytes(at->of[MASTER], i, low);
    else if (layout.master == OPTIM_MASTER_SPLIT16)
        store_halves(at->of[MASTER], i, low);
}

/* -- Moments. */

LANEWISE struct line load_moment_line(const struct buffers *at, int moment, int64_t i,
                                      struct layout layout) {
    if (format_of(layout, moment) == OPTIM_FORMAT_NONE)
        return (struct line){0};
    if (format_of(layout, moment) == OPTIM_FORMAT_BF16)
        return widened(load_halves(at->of[moment], i));
    const halves code = load_bytes(at->of[moment], i, moment == MOMENT1);
    const halves size = moment == MOMENT1 ? code & 0x7f : code;
    halves value =
        (size << HALF_LEVEL_SHIFT) + load_base_exponents((const char *)base_of(at, moment, i));
    if (moment == MOMENT1)
        value |= code & 0x8000;
    return widened(unless_zero(value, size));
}

/* For v and its maximum: as bf16, with roundable_size done on the halves. */
LANEWISE halves rounded_sizes(struct line dithered_sizes) {
    return smaller_halves(high_halves(dithered_sizes), (halves){0} + (PLAIN_NAN >> 16));
}

/* The levels of m and v in the two halves, with m's sign above its level. */
LANEWISE words signed_levels(words m, words v) {
    return (words)((signed_halves)high_halves((struct line){{m, v}}) >> HALF_LEVEL_SHIFT);
}

LANEWISE words without_signs(words levels) {
    return levels & 0x07ff07ffU;
}

/* `bases` has one for each of the line's blocks, PACKED_BATCH words from the last. */
LANEWISE void store_code_line(const struct buffers *at, int64_t i, struct layout layout,
                              struct line levels, const uint32_t *bases) {
    const halves lowest = (halves)splat_for_blocks(bases);
    const struct line above = {{(words)((halves)without_signs(levels.of[0]) - lowest),
                                (words)((halves)without_signs(levels.of[1]) - lowest)}};
    store_packed_codes(at->of[MOMENT1] + i, at->of[MOMENT2] + i, layout, above, levels);
    UNROLLED
    for (int64_t block = 0; block < PACKED_BLOCKS; block++)
        store_bases(at, i + block * BLOCK_ELEMENTS, layout, bases[block * PACKED_BATCH]);
}

/* -- A batch of lines, in passes. As one, the chain of dependent instructions would be too long for
 * the CPU to overlap a line with the next. Only the last pass writes to the tensor. */

/* With 32 registers, the moments are best found while the divider works on the line before. */
enum { HAS_SPARE_REGISTERS = VECTOR_BYTES == 64 };

struct pending_line {
    struct line m, v, vmax;
    struct line direction, phase;
    struct line levels;
    halves rounded[MOMENT2_MAX + 1]; /* the moments that are bf16 */
};

LANEWISE void find_moments(const struct buffers *at, int64_t i, struct layout layout,
                           const struct rule *rule, struct pending_line *line) {
    const struct line p = load_weight_line(at, i, layout);
    const struct line g = load_line_as(layout.grad, at->of[GRAD], i);
    const struct line m = load_moment_line(at, MOMENT1, i, layout);
    const struct line v = load_moment_line(at, MOMENT2, i, layout);
    const struct line vmax = load_moment_line(at, MOMENT2_MAX, i, layout);
    UNROLLED
    for (int k = 0; k < 2; k++) {
        struct values x = {operand(p, k), operand(g, k),    operand(m, k),
                           operand(v, k), operand(vmax, k), splat(0)};
        x = adam(x, rule, layout, UPDATE_MOMENTS);
        line->m.of[k] = bits_of(x.m);
        line->v.of[k] = bits_of(x.v);
        if (layout.amsgrad)
            line->vmax.of[k] = bits_of(x.vmax);
    }
}

/* With `couples_decay` as a constant, the usual loop loads no weights and spills nothing. It has
 * registers for the prefetches, which the next pass lacks. */
LANEWISE void find_all_moments(const struct buffers *at, const struct buffers *ahead, int64_t first,
                               int64_t lines, struct layout layout, struct rule rule,
                               bool couples_decay, struct pending_line *batch) {
    rule.couples_decay = couples_decay;
    ROLLED
    for (int64_t k = 0; k < lines; k++) {
        prefetch_elements_of(ahead, first + k * PACKED_ELEMENTS, PACKED_ELEMENTS, layout);
        find_moments(at, first + k * PACKED_ELEMENTS, layout, &rule, &batch[k]);
    }
}

/* The rounding fills the time that the divider takes. */
LANEWISE void divide_and_round(words spread, struct layout layout, const struct rule *rule,
                               struct pending_line *line) {
    const struct line phase = phase_of_line(spread);
    line->phase = phase;
    UNROLLED
    for (int k = 0; k < 2; k++) {
        const struct values x = {.m = from_bits(line->m.of[k]),
                                 .v = from_bits(line->v.of[k]),
                                 .vmax = layout.amsgrad ? from_bits(line->vmax.of[k]) : splat(0)};
        line->direction.of[k] = bits_of(adam(x, rule, layout, FIND_DIRECTION).direction);
        if (has_blocks(layout))
            line->levels.of[k] = signed_levels(
                dithered(bits_of(x.m), phase.of[k] + rule->moment1_drift, LEVEL_SHIFT),
                layout.moment2 == OPTIM_FORMAT_8BIT
                    ? dithered(roundable_size(x.v), phase.of[k] + rule->moment2_drift, LEVEL_SHIFT)
                    : splat_word(0));
    }
    if (layout.moment1 == OPTIM_FORMAT_BF16)
        line->rounded[MOMENT1] =
            high_halves(dithered_line(line->m, phase, rule->moment1_drift, 16));
    if (layout.moment2 == OPTIM_FORMAT_BF16)
        line->rounded[MOMENT2] =
            rounded_sizes(dithered_line(line->v, phase, rule->moment2_drift, 16));
    if (layout.amsgrad)
        line->rounded[MOMENT2_MAX] =
            rounded_sizes(dithered_line(line->vmax, phase, rule->moment2_drift, 16));
}

/* Writes nothing and returns false if a weight is NaN, as it is whenever one of its moments is. */
LANEWISE bool move_weight_line(const struct buffers *at, int64_t i, struct layout layout,
                               const struct rule *rule, struct line direction, struct line phase) {
    const bool is_packed = has_packed_weights(layout);
    struct line p = is_packed ? load_weight_line(at, i, layout) : load_other_weights(at, i, layout);
    if (!is_packed)
        direction = in_order(direction);
    UNROLLED
    for (int k = 0; k < 2; k++) {
        const struct values x = {.p = operand(p, k), .direction = from_bits(direction.of[k])};
        p.of[k] = bits_of(adam(x, rule, layout, UPDATE_PARAMETERS).p);
    }
    if (__builtin_expect(has_nan(p), 0))
        return false;

    if (is_packed)
        store_weight_line(at, i, layout, p, phase, rule);
    else
        store_other_weights(at, i, layout, p);
    return true;
}

LANEWISE bool store_line(const struct buffers *at, int64_t i, struct layout layout,
                         const struct rule *rule, const struct pending_line *line,
                         const uint32_t *bases) {
    if (!move_weight_line(at, i, layout, rule, line->direction, line->phase))
        return false;
    UNROLLED
    for (int moment = MOMENT1; moment <= MOMENT2_MAX; moment++)
        if (format_of(layout, moment) == OPTIM_FORMAT_BF16)
            store_halves(at->of[moment], i, line->rounded[moment]);
    if (has_blocks(layout))
        store_code_line(at, i, layout, line->levels, bases);
    return true;
}

/* Of the levels in either half. An m cannot get there without its v, or else a NaN weight. */
LANEWISE bool reaches_infinity(words highest) {
    const words as_floats[2] = {highest << LEVEL_SHIFT, highest >> 16 << LEVEL_SHIFT};
    const reals zero = splat(0);
    return has_nan((struct line){
        {bits_of(from_bits(as_floats[0]) * zero), bits_of(from_bits(as_floats[1]) * zero)}});
}

/* It stops at what it cannot store, and returns how many lines it stored. */
LANEWISE int64_t update_compact_batch(const struct buffers *at, const struct buffers *ahead,
                                      int64_t first, int64_t lines, struct layout layout,
                                      const struct rule *rule) {
    struct pending_line batch[PACKED_BATCH];
    words highest[PACKED_BATCH];
    uint32_t bases[PACKED_BLOCKS][PACKED_BATCH];
    if (!HAS_SPARE_REGISTERS && rule->couples_decay)
        find_all_moments(at, ahead, first, lines, layout, *rule, true, batch);
    else if (!HAS_SPARE_REGISTERS)
        find_all_moments(at, ahead, first, lines, layout, *rule, false, batch);

    words spread = spread_at(at, first, 2 * lane_indices(), rule), highest_of_all = splat_word(0);
    ROLLED
    for (int64_t k = 0; k < lines; k++, spread += PACKED_ELEMENTS * PHASE_SPREAD) {
        if (HAS_SPARE_REGISTERS)
            prefetch_elements_of(ahead, first + k * PACKED_ELEMENTS, PACKED_ELEMENTS, layout);
        if (HAS_SPARE_REGISTERS)
            find_moments(at, first + k * PACKED_ELEMENTS, layout, rule, &batch[k]);
        divide_and_round(spread, layout, rule, &batch[k]);
        if (!has_blocks(layout))
            continue;
        highest[k] = larger_halves(without_signs(batch[k].levels.of[0]),
                                   without_signs(batch[k].levels.of[1]));
        highest_of_all = larger_halves(
            highest_of_all, layout.moment2 == OPTIM_FORMAT_8BIT
                                ? highest[k]
                                : (words)(batch[k].rounded[MOMENT2] >> HALF_LEVEL_SHIFT));
    }
    if (has_blocks(layout) && __builtin_expect(reaches_infinity(highest_of_all), 0))
        return 0;
    for (int64_t k = lines; has_blocks(layout) && k % 4 != 0; k++)
        highest[k] = splat_word(0);
    for (int64_t k = 0; has_blocks(layout) && k < lines; k += 4) {
        const words four = bases_for(largest_halves_in_blocks(&highest[k]));
        UNROLLED
        for (int block = 0; block < PACKED_BLOCKS; block++)
            memcpy(&bases[block][k], (const char *)&four + block * VECTOR_BYTES / PACKED_BLOCKS,
                   4 * sizeof **bases);
    }

    int64_t stored = 0;
    while (stored < lines && store_line(at, first + stored * PACKED_ELEMENTS, layout, rule,
                                        &batch[stored], &bases[0][stored]))
        stored++;
    return stored;
}

/* -- bf16 weights with f32 moments. */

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

/* The moments are stored by now, so this deals with a NaN itself. */
LANEWISE void move_mastered_line(const struct buffers *at, int64_t line, struct layout layout,
                                 const struct rule *rule, const reals directions[2], words spread) {
    if (move_weight_line(at, line, layout, rule, parted(directions[0], directions[1]),
                         phase_of_line(spread)))
        return;
    UNROLLED
    for (int64_t half = 0; half < 2; half++) {
        const int64_t i = line + half * LANES;
        const struct values x = {.p = flushed(load_weights(at, i, layout)),
                                 .direction = directions[half]};
        const struct noise noise = noise_at(at, i, rule);
        store_weights(at, i, layout, adam(x, rule, layout, UPDATE_PARAMETERS).p, &noise);
    }
}

/* With few registers, the weights have a pass of their own, so that their rounding does not wait
 * for the divider. */
LANEWISE void update_mastered_batch(const struct buffers *at, const struct buffers *ahead,
                                    int64_t first, int64_t lines, struct layout layout,
                                    const struct rule *rule) {
    const uint32_t to_next_line = PACKED_ELEMENTS * PHASE_SPREAD;
    words spread = spread_at(at, first, 2 * lane_indices(), rule);
    reals directions[PACKED_BATCH][2];
    ROLLED
    for (int64_t k = 0, i = first; k < lines; k++, i += PACKED_ELEMENTS) {
        prefetch_elements_of(ahead, i, PACKED_ELEMENTS, layout);
        reals *mine = directions[HAS_SPARE_REGISTERS ? 0 : k];
        mine[0] = update_full_moments(at, i, layout, rule);
        mine[1] = update_full_moments(at, i + LANES, layout, rule);
        if (HAS_SPARE_REGISTERS) {
            move_mastered_line(at, i, layout, rule, mine, spread);
            spread += to_next_line;
        }
    }
    for (int64_t k = 0; !HAS_SPARE_REGISTERS && k < lines; k++, spread += to_next_line)
        move_mastered_line(at, first + k * PACKED_ELEMENTS, layout, rule, directions[k], spread);
}

/* -- Both. */

#define HAS_PACKED_LOOP(weights, master, moments)                                                  \
    (((moments) != OPTIM_FORMAT_FULL || (weights) == OPTIM_BF16) &&                                \
     (PACKED_FORMATS & 1 << (moments)) && (PACKED_FORMATS & 1 << MASTER_ID(master)))

/* update_lines for a variant. It may stop early, and returns how many elements it did. */
LANEWISE int64_t update_packed_lines(struct buffers at, struct buffers ahead, int64_t count,
                                     struct layout layout, const struct rule *rule) {
    int64_t done = 0;
    while (count - done >= PACKED_ELEMENTS) {
        const int64_t lines = lesser((count - done) / PACKED_ELEMENTS, PACKED_BATCH);
        int64_t stored = lines;
        if (has_compact_moments(layout))
            stored = update_compact_batch(&at, &ahead, done, lines, layout, rule);
        else
            update_mastered_batch(&at, &ahead, done, lines, layout, rule);
        if (rule->zeroes_grad)
            memset(at.of[GRAD] + offset_of_element(layout, GRAD, done), 0,
                   (size_t)bytes_of_elements(layout, GRAD, stored * PACKED_ELEMENTS));
        done += stored * PACKED_ELEMENTS;
        if (stored < lines)
            return done;
    }
    if (PACKED_BLOCKS > 1 && done < count) {
        prefetch_elements_of(&ahead, done, LINE_ELEMENTS, layout);
        update_line(&at, done, layout, rule);
    }
    return count;
}
