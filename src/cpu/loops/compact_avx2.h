/* The compact formats of fused/formats.h, a whole line at a time, for AVX2. Widening and narrowing
 * eight lanes costs it more than the rule does. So a line stays in sixteen 16-bit lanes for as long
 * as it can, and parts into its even and its odd elements, which takes no shuffle.
 *
 * It stores no NaN: those are left to the general loop, which the tests hold this one to.
 *
 * A part of cpu/loops/dense.h, so it has no guard. */

typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t signed_halves __attribute__((vector_size(VECTOR_BYTES)));

/* The even elements of a line, then the odd ones. */
struct line {
    words of[2];
};

LANEWISE struct line widened(halves high) {
    return (struct line){{(words)high << 16, (words)high & 0xffff0000U}};
}

LANEWISE reals operand(struct line x, int k) {
    return flushed(from_bits(x.of[k]));
}

LANEWISE halves interleaved(words low_of_even, words high_of_odd) {
    return (halves)_mm256_blend_epi16((__m256i)low_of_even, (__m256i)high_of_odd, 0xaa);
}

LANEWISE halves high_halves(struct line x) {
    return interleaved(x.of[0] >> 16, x.of[1]);
}

LANEWISE halves load_halves(const char *buffer, int64_t i) {
    return (halves)_mm256_loadu_si256((const __m256i *)(buffer + 2 * i));
}

LANEWISE void store_halves(char *buffer, int64_t i, halves x) {
    _mm256_storeu_si256((__m256i *)(buffer + 2 * i), (__m256i)x);
}

LANEWISE halves load_bytes(const char *buffer, int64_t i, bool are_signed) {
    const __m128i bytes = _mm_loadu_si128((const __m128i *)(buffer + i));
    return (halves)(are_signed ? _mm256_cvtepi8_epi16(bytes) : _mm256_cvtepu8_epi16(bytes));
}

LANEWISE struct line load_line_as(int dtype, const char *buffer, int64_t i) {
    if (dtype == OPTIM_BF16)
        return widened(load_halves(buffer, i));
    const float *from = (const float *)buffer + i;
    const __m256 a = _mm256_loadu2_m128(from + 8, from),
                 b = _mm256_loadu2_m128(from + 12, from + 4);
    return (struct line){
        {(words)_mm256_shuffle_ps(a, b, 0x88), (words)_mm256_shuffle_ps(a, b, 0xdd)}};
}

LANEWISE void store_f32_line(char *buffer, int64_t i, struct line x) {
    float *to = (float *)buffer + i;
    _mm256_storeu2_m128(to + 8, to, _mm256_unpacklo_ps((__m256)x.of[0], (__m256)x.of[1]));
    _mm256_storeu2_m128(to + 12, to + 4, _mm256_unpackhi_ps((__m256)x.of[0], (__m256)x.of[1]));
}

LANEWISE struct line dithered_line(struct line x, struct line phase, words turns, int dropped) {
    return (struct line){{dithered(x.of[0], phase.of[0] + turns, dropped),
                          dithered(x.of[1], phase.of[1] + turns, dropped)}};
}

/* -- Weights. */

LANEWISE struct line load_weight_line(const struct buffers *at, int64_t i, struct layout layout) {
    if (layout.master != OPTIM_MASTER_SPLIT8)
        return load_line_as(layout.weights, at->of[WEIGHTS], i);
    const halves remainder = load_bytes(at->of[MASTER], i, true);
    const words low = (words)(remainder << 8);
    const words high =
        (words)(load_halves(at->of[WEIGHTS], i) + (halves)((signed_halves)remainder >> 15));
    return (struct line){
        {(words)interleaved(low, high << 16), (words)interleaved(low >> 16, high)}};
}

LANEWISE void store_weight_line(const struct buffers *at, int64_t i, struct layout layout,
                                struct line x, struct line phase, const struct rule *rule) {
    if (layout.master == OPTIM_MASTER_STOCHASTIC) {
        store_halves(at->of[WEIGHTS], i,
                     high_halves(dithered_line(x, phase, rule->weight_turns, 16)));
    } else if (layout.master == OPTIM_MASTER_SPLIT8) {
        x = dithered_line(x, phase, rule->weight_turns, 8);
        const halves low = interleaved(x.of[0], x.of[1] << 16);
        const __m256i bytes = (__m256i)(low >> 8);
        store_halves(at->of[WEIGHTS], i, high_halves(x) + (low >> 15));
        _mm_storeu_si128(
            (__m128i *)(at->of[MASTER] + i),
            _mm_packus_epi16(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1)));
    } else {
        store_f32_line(at->of[WEIGHTS], i, x);
    }
}

/* -- Moments. */

/* Where a level lies in the high half of a float. */
enum { HALF_LEVEL_SHIFT = LEVEL_SHIFT - 16 };

LANEWISE struct line load_moment_line(const struct buffers *at, int moment, int64_t i,
                                      struct layout layout) {
    if (format_of(layout, moment) == OPTIM_FORMAT_NONE)
        return (struct line){0};
    if (format_of(layout, moment) == OPTIM_FORMAT_BF16)
        return widened(load_halves(at->of[moment], i));
    const __m256i base = _mm256_set1_epi8(at->of[bases_of(moment)][(uint64_t)i / BLOCK_ELEMENTS]);
    const halves exponent =
        (halves)_mm256_maddubs_epi16(base, _mm256_set1_epi8(64)); /* base << 7 */
    const halves code = load_bytes(at->of[moment], i, moment == MOMENT1);
    const halves size = moment == MOMENT1 ? code & 0x7f : code;
    halves value = (size << HALF_LEVEL_SHIFT) + exponent;
    if (moment == MOMENT1)
        value |= code & 0x8000;
    return widened((halves)_mm256_sign_epi16((__m256i)value, (__m256i)size));
}

/* For v and its maximum: as bf16, with roundable_size done on the halves. */
LANEWISE halves rounded_sizes(struct line dithered_sizes) {
    return (halves)_mm256_min_epu16((__m256i)high_halves(dithered_sizes),
                                    _mm256_set1_epi16(PLAIN_NAN >> 16));
}

/* `both` of struct levels, but with m's sign above its level. */
LANEWISE words signed_levels(words m, words v) {
    return (words)((signed_halves)interleaved(m >> 16, v) >> HALF_LEVEL_SHIFT);
}

LANEWISE words without_signs(words levels) {
    return levels & 0x07ff07ffU;
}

LANEWISE void store_code_line(const struct buffers *at, int64_t i, struct layout layout,
                              struct line levels, uint32_t bases) {
    const __m256i lowest = (__m256i)splat_word(bases);
    const __m256i above =
        _mm256_packus_epi16(_mm256_sub_epi16((__m256i)without_signs(levels.of[0]), lowest),
                            _mm256_sub_epi16((__m256i)without_signs(levels.of[1]), lowest));
    /* Saturating keeps m's sign, and whether v is zero. */
    const __m256i rough = _mm256_packs_epi16((__m256i)levels.of[0], (__m256i)levels.of[1]);
    const __m256i codes = _mm256_max_epu8(above, _mm256_min_epu8(rough, _mm256_set1_epi16(0x100))) |
                          (rough & _mm256_set1_epi16(0x80));

    const __m128i m_then_v = _mm_setr_epi8(0, 8, 2, 10, 4, 12, 6, 14, 1, 9, 3, 11, 5, 13, 7, 15);
    const __m256i sorted = _mm256_permute4x64_epi64(
        _mm256_shuffle_epi8(codes, _mm256_set_m128i(m_then_v, m_then_v)), 0xd8);
    _mm_storeu_si128((__m128i *)(at->of[MOMENT1] + i), _mm256_castsi256_si128(sorted));
    if (layout.moment2 == OPTIM_FORMAT_8BIT)
        _mm_storeu_si128((__m128i *)(at->of[MOMENT2] + i), _mm256_extracti128_si256(sorted, 1));
    store_bases(at, i, layout, bases);
}

/* -- A batch of lines, in three passes. As one, the chain of dependent instructions would be too
 * long for the CPU to overlap a line with the next. Only the last pass writes to the tensor. */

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
        struct values x = {operand(p, k), operand(g, k), operand(m, k), operand(v, k),
                           operand(vmax, k)};
        x = with_new_moments(x, rule, layout.amsgrad);
        line->m.of[k] = bits_of(x.m);
        line->v.of[k] = bits_of(x.v);
        if (layout.amsgrad)
            line->vmax.of[k] = bits_of(x.vmax);
    }
}

/* With `couples_decay` as a constant, the usual loop loads no weights and spills nothing. */
LANEWISE void find_all_moments(const struct buffers *at, int64_t first, int64_t lines,
                               struct layout layout, struct rule rule, bool couples_decay,
                               struct pending_line *batch) {
    rule.couples_decay = couples_decay;
    ROLLED
    for (int64_t k = 0; k < lines; k++)
        find_moments(at, first + k * LINE_ELEMENTS, layout, &rule, &batch[k]);
}

/* The rounding fills the time that the divider takes. */
LANEWISE void divide_and_round(words spread, struct layout layout, const struct rule *rule,
                               struct pending_line *line) {
    const struct line phase = {{phase_of(spread), phase_of(spread + PHASE_SPREAD)}};
    line->phase = phase;
    UNROLLED
    for (int k = 0; k < 2; k++) {
        const struct values x = {.m = from_bits(line->m.of[k]),
                                 .v = from_bits(line->v.of[k]),
                                 .vmax = layout.amsgrad ? from_bits(line->vmax.of[k]) : splat(0)};
        line->direction.of[k] = bits_of(direction_of(x, rule, layout.amsgrad));
        if (has_blocks(layout))
            line->levels.of[k] = signed_levels(
                dithered(bits_of(x.m), phase.of[k] + rule->moment1_turns, LEVEL_SHIFT),
                layout.moment2 == OPTIM_FORMAT_8BIT
                    ? dithered(roundable_size(x.v), phase.of[k] + rule->moment2_turns, LEVEL_SHIFT)
                    : splat_word(0));
    }
    if (layout.moment1 == OPTIM_FORMAT_BF16)
        line->rounded[MOMENT1] =
            high_halves(dithered_line(line->m, phase, rule->moment1_turns, 16));
    if (layout.moment2 == OPTIM_FORMAT_BF16)
        line->rounded[MOMENT2] =
            rounded_sizes(dithered_line(line->v, phase, rule->moment2_turns, 16));
    if (layout.amsgrad)
        line->rounded[MOMENT2_MAX] =
            rounded_sizes(dithered_line(line->vmax, phase, rule->moment2_turns, 16));
}

/* Writes nothing and returns false if a weight is NaN, as it is whenever one of its moments is. */
LANEWISE bool store_line(const struct buffers *at, int64_t i, struct layout layout,
                         const struct rule *rule, const struct pending_line *line,
                         const uint32_t *bases) {
    struct line p = load_weight_line(at, i, layout);
    UNROLLED
    for (int k = 0; k < 2; k++)
        p.of[k] = bits_of(moved(operand(p, k), from_bits(line->direction.of[k]), rule, true));
    const __m256 nans = _mm256_cmp_ps(from_bits(p.of[0]), from_bits(p.of[1]), _CMP_UNORD_Q);
    if (__builtin_expect(_mm256_movemask_ps(nans), 0))
        return false;

    store_weight_line(at, i, layout, p, line->phase, rule);
    UNROLLED
    for (int moment = MOMENT1; moment <= MOMENT2_MAX; moment++)
        if (format_of(layout, moment) == OPTIM_FORMAT_BF16)
            store_halves(at->of[moment], i, line->rounded[moment]);
    if (has_blocks(layout))
        store_code_line(at, i, layout, line->levels, *bases);
    return true;
}

/* update_lines for a hot layout with compact moments. It stops at a line with a NaN, and returns
 * how many elements it did. */
LANEWISE int64_t update_compact_lines(struct buffers at, struct buffers ahead, int64_t count,
                                      struct layout layout, const struct rule *rule) {
    struct pending_line batch[BATCH_LINES];
    words highest[BATCH_LINES];
    uint32_t bases[BATCH_LINES];
    words spread = spread_at(&at, 0, 2 * lane_indices(), rule);
    for (int64_t first = 0; first < count; first += (int64_t)BATCH_LINES * LINE_ELEMENTS) {
        const int64_t lines = lesser((count - first) / LINE_ELEMENTS, BATCH_LINES);
        if (rule->couples_decay)
            find_all_moments(&at, first, lines, layout, *rule, true, batch);
        else
            find_all_moments(&at, first, lines, layout, *rule, false, batch);
        ROLLED
        for (int64_t k = 0; k < lines; k++, spread += LINE_ELEMENTS * PHASE_SPREAD) {
            prefetch_line(&ahead, first + k * LINE_ELEMENTS, layout);
            divide_and_round(spread, layout, rule, &batch[k]);
            if (has_blocks(layout))
                highest[k] = larger_halves(without_signs(batch[k].levels.of[0]),
                                           without_signs(batch[k].levels.of[1]));
        }
        for (int64_t k = lines; has_blocks(layout) && k % 4 != 0; k++)
            highest[k] = splat_word(0);
        for (int64_t k = 0; has_blocks(layout) && k < lines; k += 4)
            find_four_bases(&highest[k], &bases[k]);
        int64_t stored = 0;
        for (; stored < lines; stored++)
            if (!store_line(&at, first + stored * LINE_ELEMENTS, layout, rule, &batch[stored],
                            &bases[stored]))
                break;
        if (rule->zeroes_grad)
            memset(at.of[GRAD] + offset_of_element(layout, GRAD, first), 0,
                   (size_t)bytes_of_elements(layout, GRAD, stored * LINE_ELEMENTS));
        if (stored < lines)
            return first + stored * LINE_ELEMENTS;
    }
    return count;
}

/* update_lines for bf16 weights with an exact master and f32 moments. The weights have a pass of
 * their own, so that their rounding does not wait for the divider. */
LANEWISE int64_t update_mastered_lines(struct buffers at, struct buffers ahead, int64_t count,
                                       struct layout layout, const struct rule *rule) {
    const struct noise noise = no_noise();
    reals directions[BATCH_LINES * LINE_VECTORS];
    for (int64_t first = 0; first < count; first += (int64_t)BATCH_LINES * LINE_ELEMENTS) {
        const int64_t end = lesser(count, first + (int64_t)BATCH_LINES * LINE_ELEMENTS);
        reals *direction = directions;
        ROLLED
        for (int64_t line = first; line < end; line += LINE_ELEMENTS) {
            prefetch_line(&ahead, line, layout);
            UNROLLED
            for (int64_t k = 0; k < LINE_VECTORS; k++) {
                const int64_t i = line + k * LANES;
                struct values x = {rule->couples_decay ? flushed(load_weights(&at, i, layout))
                                                       : splat(0),
                                   load_grad(at.of[GRAD], i, layout),
                                   flushed(load_moment(&at, MOMENT1, i, layout)),
                                   flushed(load_moment(&at, MOMENT2, i, layout)),
                                   flushed(load_moment(&at, MOMENT2_MAX, i, layout))};
                x = with_new_moments(x, rule, layout.amsgrad);
                store_reals(at.of[MOMENT1], i, x.m);
                store_reals(at.of[MOMENT2], i, x.v);
                if (layout.amsgrad)
                    store_reals(at.of[MOMENT2_MAX], i, x.vmax);
                *direction++ = direction_of(x, rule, layout.amsgrad);
            }
        }
        direction = directions;
        for (int64_t i = first; i < end; i += LANES)
            store_weights(&at, i, layout,
                          moved(flushed(load_weights(&at, i, layout)), *direction++, rule, false),
                          &noise);
        if (rule->zeroes_grad)
            memset(at.of[GRAD] + offset_of_element(layout, GRAD, first), 0,
                   (size_t)bytes_of_elements(layout, GRAD, end - first));
    }
    return count;
}
