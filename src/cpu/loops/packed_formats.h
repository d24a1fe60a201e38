/* The packed forms of the moments' formats in fused/formats. A "size" is a number without a sign as
 * bf16, which holds every level exactly, and a block's "floor" is its base as one.
 *
 * A part of cpu/loops/loops.c, so it has no guard. */

/* Where an octave, and a level of each format, lie in a size. */
enum {
    OCTAVE_PLACE = 23 - 16,
    HALF_OCTAVE_PLACE = HALF_OCTAVE_SHIFT - 16,
    LEVEL_PLACE = LEVEL_SHIFT - 16,
    MAXIMUM_PLACE = MAXIMUM_SHIFT - 16
};

enum { KNEE_SIZE = MAXIMUM_KNEE >> 16, INFINITE_SIZE = 0x7f80 };

LANEWISE halves larger_sizes(halves a, halves b) {
    return (halves)larger_halves((words)a, (words)b);
}

/* For each block, as a word. */
LANEWISE words largest_in_group(const halves x[GROUP_LINES]) {
    return unfolded(folded(folded(folded(x[0], x[1], 2), folded(x[2], x[3], 2), 4),
                           folded(folded(x[4], x[5], 2), folded(x[6], x[7], 2), 4), 8));
}

/* 1 for any but 0. */
LANEWISE halves at_most_one(halves x) {
    return smaller_halves(x, splat_half(1));
}

LANEWISE halves load_codes(int format, const char *buffer, int64_t i) {
    if (format_bits(format) > 4)
        return format_bits(format) == 8 ? load_bytes(buffer, i, false) : load_halves(buffer, i);
    const words pairs = load_u8(buffer, i >> 1);
    return (halves)(pairs | pairs << 12) & 15;
}

LANEWISE void store_codes(int format, char *buffer, int64_t i, halves codes) {
    if (format_bits(format) == 4)
        store_u8(buffer, i >> 1, joined_nibbles(codes));
    else if (format_bits(format) == 8)
        store_bytes(buffer, i, codes);
    else if (format_bits(format) == 16)
        store_halves(buffer, i, codes);
}

/* -- Levels: an 8-bit m, and v or else its maximum, where that chooses the bases. */

/* A maximum is right only below its knee. */
LANEWISE halves size_from(int format, halves code, halves floor) {
    if (format == OPTIM_FORMAT_BF16)
        return code;
    halves size = (code << LEVEL_PLACE) + floor;
    if (format == OPTIM_FORMAT_4BIT)
        size = ((code + smaller_halves(code, splat_half(LAST_COARSE_CODE))) << HALF_OCTAVE_PLACE) +
               floor;
    if (format == OPTIM_FORMAT_8BIT_AMSGRAD)
        size = smaller_halves((code << MAXIMUM_PLACE) + floor, splat_half(KNEE_SIZE));
    return unless_zero(size, code);
}

LANEWISE int dropped_bits(int format) {
    return format == OPTIM_FORMAT_4BIT   ? HALF_OCTAVE_SHIFT
           : format == OPTIM_FORMAT_8BIT ? LEVEL_SHIFT
                                         : 16;
}

LANEWISE int reach_of(int format, int moment) {
    if (format == OPTIM_FORMAT_8BIT)
        return moment == MOMENT1 ? MOMENT1_REACH : MOMENT2_REACH;
    return format == OPTIM_FORMAT_4BIT ? REACH_4BIT : MAXIMUM_REACH;
}

/* `size` is dithered, and `coarse` is too, for whole octaves. */
LANEWISE halves code_of_size(int format, halves size, halves coarse, halves floor) {
    if (format == OPTIM_FORMAT_BF16)
        return size;
    const int place =
        format == OPTIM_FORMAT_8BIT_AMSGRAD ? MAXIMUM_PLACE : dropped_bits(format) - 16;
    const halves lowest = at_most_one(size >> place);
    if (format != OPTIM_FORMAT_4BIT)
        return larger_sizes(excess(size, floor) >> place, lowest);
    return larger_sizes(excess(size, floor + splat_half(LAST_COARSE_CODE << place)) >> place,
                        larger_sizes(excess(coarse, floor) >> OCTAVE_PLACE, lowest));
}

/* One that overflows beside its sign becomes a NaN. */
LANEWISE halves load_8bit_moment1(const char *buffer, int64_t i, halves floor) {
    const halves code = load_bytes(buffer, i, true);
    return unless_zero(saturated_sum(code << LEVEL_PLACE & 0x87f0, floor), code & 0x7f);
}

/* `rounded` is m with its sign, and `size` without. */
LANEWISE halves code_of_8bit_moment1(halves rounded, halves size, halves floor) {
    return excess(size, floor) >> LEVEL_PLACE | (rounded >> 8 & 0x80);
}

/* That and v's code_of_size at once. `lowest_level` is the level of v's code 1. */
LANEWISE void store_8bit_pair(const struct buffers *at, int64_t i, halves rounded,
                              const halves sizes[2], halves floor, halves lowest_level) {
    const halves level = sizes[1] >> LEVEL_PLACE;
    store_byte_pair(at->of[MOMENT1] + i, at->of[MOMENT2] + i,
                    (halves[]){excess(sizes[0], floor) >> LEVEL_PLACE, excess(level, lowest_level)},
                    (halves[]){rounded, level});
}

/* -- v under an 8-bit maximum. */

LANEWISE reals from_signed(words x) {
    return __builtin_convertvector((lane_mask)x, reals);
}

/* The codes become floats times 2^16. An even one beside an odd one is too small to show. */
LANEWISE halves fraction_of(halves maximum, halves code) {
    const halves whole = high_halves((struct line){
        {bits_of(from_signed((words)code << 16)), bits_of(from_signed((words)code))}});
    return unless_zero(
        excess(whole + (maximum & INFINITE_SIZE), splat_half((127 + 16 + 7) << OCTAVE_PLACE)),
        code);
}

/* The 16 bits from bit 15 up of x, once it is dithered. */
LANEWISE halves rounded_at_bit_15(struct line x, struct line noise) {
    x = dithered_line(x, noise, 15);
    return blended(x.of[0] >> 15, x.of[1] << 1);
}

LANEWISE halves code_of_fraction(struct line v, halves maximum, struct line noise) {
    const halves span = (maximum | 0x7f) + 1;
    struct line sum = widened(span);
    UNROLLED
    for (int k = 0; k < 2; k++)
        sum.of[k] = bits_of(add(from_bits(v.of[k]), from_bits(sum.of[k])));
    const halves code = rounded_at_bit_15(sum, noise) - (span << 1);
    return larger_sizes(smaller_halves(code, splat_half(255)), at_most_one(high_halves(v)));
}

/* -- m on even levels. */

LANEWISE bool is_linear(int moment1_format) {
    return is_one_of(moment1_format, RELATIVE_FORMATS);
}

/* Of v's rough root, less that of a v of 0. */
LANEWISE halves root_part(halves v) {
    return v >> 1 & 0x3fc0;
}

/* Each code goes to the top of a word, and `scale` must make up for that. */
LANEWISE struct line load_linear_line(const char *buffer, int64_t i, int format, reals scale,
                                      halves v) {
    const int bits = format_bits(format);
    const words pairs = load_code(2 * bits, buffer, i >> 1);
    struct line m = {{pairs << (32 - bits), pairs >> bits << (32 - bits)}};
    const struct line root = widened(root_part(v) + 0x1fc0);
    UNROLLED
    for (int k = 0; k < 2; k++)
        m.of[k] = bits_of(exact_mul(exact_mul(from_signed(m.of[k]), scale), operand(root, k)));
    return m;
}

LANEWISE struct line times(struct line x, struct line factors) {
    return (struct line){{bits_of(mul(operand(x, 0), operand(factors, 0))),
                          bits_of(mul(operand(x, 1), operand(factors, 1)))}};
}

LANEWISE struct line line_in_roots(struct line m, halves v) {
    return times(m, widened(0x7f40 - 0x1fc0 - root_part(v)));
}

/* The size of the scale that each element needs. */
LANEWISE halves needed_scales(int format, struct line in_roots, struct line noise) {
    struct line scales;
    UNROLLED
    for (int k = 0; k < 2; k++) {
        const words x =
            bits_of(mul(operand(in_roots, k),
                        splat(format == OPTIM_FORMAT_4BIT ? SCALE_FOR_4BIT : SCALE_FOR_8BIT)));
        const words away_from_zero = noise.of[k] ^ (words)((lane_mask)x >> 31);
        scales.of[k] = format == OPTIM_FORMAT_4BIT ? dithered(x, away_from_zero, LEVEL_SHIFT) : x;
    }
    return high_halves(scales) & 0x7fff;
}

/* From here on, a base would be cut off. */
enum { LARGEST_SCALE = (LOWEST_SCALE + 0xf8) << LEVEL_PLACE };

LANEWISE words base_for_scale_size(int format, words size) {
    return base_for_scale(format == OPTIM_FORMAT_4BIT ? size >> LEVEL_PLACE
                                                      : ((size >> OCTAVE_PLACE) + 1U) << 3);
}

/* `per_step` is 2/3 over the block's scale. */
LANEWISE halves code_of_linear(int format, struct line in_roots, words per_step,
                               struct line noise) {
    enum { OF_ZERO = 0x43c00000 >> 15 }; /* the bits of 384 */
    const int largest = (1 << (format_bits(format) - 1)) - 1;
    struct line steps = times(in_roots, (struct line){{per_step, per_step}});
    UNROLLED
    for (int k = 0; k < 2; k++)
        steps.of[k] = bits_of(add(operand(steps, k), splat(384)));
    const halves code =
        larger_sizes(smaller_halves(rounded_at_bit_15(steps, noise), splat_half(OF_ZERO + largest)),
                     splat_half(OF_ZERO - largest));
    return format == OPTIM_FORMAT_4BIT ? code & 15 : (code - 128) & 255;
}
