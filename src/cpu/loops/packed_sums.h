/* The packed forms of sums.h. Each takes as many elements as it can, from `i` on, and returns where
 * it has stopped. They leave a NaN to the portable form.
 *
 * A part of cpu/loops/loops.c, so it has no guard. */

enum { GROUP_ELEMENTS = GROUP_LINES * PACKED_ELEMENTS };

LANEWISE void prefetch_line_past(const char *buffer, int dtype, int64_t i) {
    UNROLLED
    for (int byte = 0; byte < PACKED_ELEMENTS * grad_bytes(dtype); byte += CACHE_LINE_BYTES)
        prefetch_past(buffer, i * grad_bytes(dtype) + byte);
}

LANEWISE struct line line_plus_grad(const struct addition *a, int64_t i, halves sum) {
    struct line x = load_line_as(a->grad_dtype, a->grad, i);
    prefetch_line_past(a->sum, a->sum_dtype, i);
    prefetch_line_past(a->grad, a->grad_dtype, i);
    UNROLLED
    for (int k = 0; k < 2; k++)
        if (!a->overwrites)
            x.of[k] = bits_of(from_bits(widened(sum).of[k]) + from_bits(x.of[k]));
    return x;
}

LANEWISE int64_t add_packed_bf16(const struct addition *a, int64_t i) {
    for (; i + PACKED_ELEMENTS <= a->count; i += PACKED_ELEMENTS) {
        const struct line x = line_plus_grad(a, i, load_halves(a->sum, i));
        if (__builtin_expect(has_nan(x), 0))
            break;
        store_halves(a->sum, i, nearest_halves(low_halves(x), high_halves(x)));
    }
    return i;
}

/* Of a group's blocks, in both halves of a word. */
struct floors {
    uint32_t of[LANES];
};

LANEWISE void find_floors(words bases, struct floors *floors) {
    store_reals((char *)floors->of, 0, from_bits(bases << 23 | bases << OCTAVE_PLACE));
    __asm__("" : "+m"(*floors)); /* a load spreads a word more cheaply than a shuffle */
}

LANEWISE halves floor_of_line(const struct floors *floors, int64_t k) {
    return (halves)splat_for_blocks(&floors->of[k * PACKED_BLOCKS]);
}

LANEWISE words load_group_bases(const uint8_t *bases, int64_t i) {
    prefetch_past((const char *)bases, i / BLOCK_ELEMENTS);
    return load_u8((const char *)bases, i / BLOCK_ELEMENTS);
}

LANEWISE int64_t add_packed_codes(const struct addition *a, int64_t i) {
    words spread = spread_of_sum(a->noise_position, i, 2 * lane_indices());
    for (; i + GROUP_ELEMENTS <= a->count; i += GROUP_ELEMENTS) {
        halves rounded[GROUP_LINES], sizes[GROUP_LINES];
        struct floors floors;
        find_floors(load_group_bases(a->bases, i), &floors);
        ROLLED
        for (int64_t k = 0; k < GROUP_LINES; k++, spread += PACKED_ELEMENTS * PHASE_SPREAD) {
            const int64_t line = i + k * PACKED_ELEMENTS;
            const struct line x =
                line_plus_grad(a, line, load_8bit_moment1(a->sum, line, floor_of_line(&floors, k)));
            if (__builtin_expect(has_nan(x), 0))
                return i;
            rounded[k] = high_halves(dithered_line(x, phase_of_line(spread), LEVEL_SHIFT));
            sizes[k] = rounded[k] & 0x7fff;
        }
        const words bases = (words)excess((halves)(largest_in_group(sizes) >> OCTAVE_PLACE),
                                          splat_half(MOMENT1_REACH));
        store_u8((char *)a->bases, i / BLOCK_ELEMENTS, bases);
        find_floors(bases, &floors);
        UNROLLED
        for (int64_t k = 0; k < GROUP_LINES; k++)
            store_bytes(a->sum, i + k * PACKED_ELEMENTS,
                        code_of_8bit_moment1(rounded[k], sizes[k], floor_of_line(&floors, k)));
    }
    return i;
}

LANEWISE int64_t add_packed(const struct addition *a, int64_t i) {
    if (a->sum_dtype == DTYPE)
        return i;
    return a->sum_dtype == OPTIM_BF16 ? add_packed_bf16(a, i) : add_packed_codes(a, i);
}

LANEWISE int64_t decode_packed(const char *codes, const uint8_t *bases, int64_t count, int dtype,
                               char *values) {
    int64_t i = 0;
    while (i + GROUP_ELEMENTS <= count) {
        struct floors floors;
        find_floors(load_group_bases(bases, i), &floors);
        UNROLLED
        for (int64_t k = 0; k < GROUP_LINES; k++, i += PACKED_ELEMENTS) {
            const halves x = load_8bit_moment1(codes, i, floor_of_line(&floors, k));
            if (k * PACKED_ELEMENTS % CACHE_LINE_BYTES == 0)
                prefetch_past(codes, i);
            if (dtype == OPTIM_BF16) {
                store_halves(values, i, x);
            } else {
                store_reals(values, i, from_bits(in_order(widened(x)).of[0]));
                store_reals(values, i + LANES, from_bits(in_order(widened(x)).of[1]));
            }
        }
    }
    return i;
}
