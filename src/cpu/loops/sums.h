/* Adding gradients to their sums, and decoding a sum of 8 bits.
 *
 * A part of cpu/loops/loops.c, so it has no guard. */

/* With so few streams, Zen 5 is a tenth slower at half of this. */
enum { SUM_PREFETCH_BYTES = 4096 };

LANEWISE void prefetch_past(const char *buffer, int64_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)buffer + (uintptr_t)offset + SUM_PREFETCH_BYTES));
}

LANEWISE reals plus_grad(const struct addition *a, int64_t i, reals sum) {
    const reals grad = load_as(a->grad_dtype, a->grad, i);
    return a->overwrites ? grad : sum + grad;
}

#if PRECISION == 32

LANEWISE void add_coded_line(const struct addition *a, int64_t line, bool is_noisy) {
    struct rounded_grad x[LINE_VECTORS];
    words highest = splat_word(0);
    UNROLLED
    for (int64_t k = 0, i = line; k < LINE_VECTORS; k++, i += LANES) {
        const reals sum = a->overwrites ? splat(0) : load_coded_grad(a->sum, a->bases, i);
        x[k] =
            rounded_grad_of(plus_grad(a, i, sum),
                            is_noisy ? phase_of(spread_of_sum(a->noise_position, i, lane_indices()))
                                     : splat_word(NOISE_FOR_NEAREST));
        highest = larger_halves(highest, x[k].level);
    }
    const uint32_t base = largest_in_block(base_for_level(highest, MOMENT1_REACH));
    a->bases[(uint64_t)line / BLOCK_ELEMENTS] = (uint8_t)base;
    UNROLLED
    for (int64_t k = 0; k < LINE_VECTORS; k++)
        store_u8(a->sum, line + k * LANES, signed_code(x[k].level, splat_word(base), x[k].bits));
}

#endif

#ifdef PACKED_PRIMITIVES
#include "cpu/loops/packed_sums.h"
#else
#define add_packed(a, i) (i)
#define decode_packed(...) 0
#endif

LANEWISE void add_line(const struct addition *a, int64_t line, bool is_noisy) {
#if PRECISION == 32
    if (a->sum_dtype == CODED_GRAD) {
        add_coded_line(a, line, is_noisy);
        return;
    }
#endif
    (void)is_noisy;
    UNROLLED
    for (int64_t k = 0, i = line; k < LINE_VECTORS; k++, i += LANES) {
        const reals sum = a->overwrites ? splat(0) : load_as(a->sum_dtype, a->sum, i);
        store_as(a->sum_dtype, a->sum, i, plus_grad(a, i, sum));
    }
}

/* With the two dtypes as constants. */
LANEWISE void add_lines_as(struct addition a, uint8_t sum_dtype, uint8_t grad_dtype) {
    a.sum_dtype = sum_dtype;
    a.grad_dtype = grad_dtype;
    for (int64_t i = 0; (i = add_packed(&a, i)) < a.count; i += LINE_ELEMENTS) {
        prefetch_past(a.sum, i * grad_bytes(sum_dtype));
        prefetch_past(a.grad, i * dtype_bytes(grad_dtype));
        add_line(&a, i, true);
    }
}

LANEWISE void add_lines_to(uint8_t sum_dtype, const struct addition *a) {
    if (IS_F64 || a->grad_dtype == DTYPE)
        add_lines_as(*a, sum_dtype, DTYPE);
    else if (a->grad_dtype == OPTIM_BF16)
        add_lines_as(*a, sum_dtype, OPTIM_BF16);
    else
        add_lines_as(*a, sum_dtype, OPTIM_F16);
}

/* Each line goes through a padded copy, so nothing past a buffer's end is touched. */
static __attribute__((noinline)) void add_through_copies(const struct addition *a, int64_t first,
                                                         bool is_noisy) {
    _Alignas(CACHE_LINE_BYTES) char sum[CACHE_LINE_BYTES], grad[CACHE_LINE_BYTES];
    for (; first < a->count; first += LINE_ELEMENTS) {
        const struct addition line =
            part_of_addition(*a, first, lesser(a->count - first, LINE_ELEMENTS));
        const size_t sum_bytes = (size_t)(line.count * grad_bytes(line.sum_dtype));
        struct addition copy = line;
        copy.sum = sum;
        copy.grad = grad;
        fill_line(sum, line.sum, sum_bytes);
        fill_line(grad, line.grad, (size_t)(line.count * dtype_bytes(line.grad_dtype)));
        add_line(&copy, 0, is_noisy);
        copy_from_line(line.sum, sum, sum_bytes);
    }
}

static void accumulate(const struct addition *a, bool is_noisy) {
    const struct addition whole =
        part_of_addition(*a, 0, is_noisy ? a->count - a->count % LINE_ELEMENTS : 0);
    if (IS_F64 || a->sum_dtype == DTYPE)
        add_lines_to(DTYPE, &whole);
    else if (a->sum_dtype == OPTIM_BF16)
        add_lines_to(OPTIM_BF16, &whole);
    else
        add_lines_to(CODED_GRAD, &whole);
    if (whole.count < a->count)
        add_through_copies(a, whole.count, is_noisy);
}

#if PRECISION == 32

LANEWISE void store_decoded(int dtype, char *values, int64_t i, reals x) {
    if (dtype == OPTIM_BF16)
        store_high_u16(values, i, bits_of(x));
    else
        store_reals(values, i, x);
}

LANEWISE void decode_sum_as(int dtype, const char *codes, const uint8_t *bases, int64_t count,
                            char *values) {
    int64_t i = decode_packed(codes, bases, count, dtype, values);
    for (; i + LANES <= count; i += LANES) {
        prefetch_past(codes, i);
        store_decoded(dtype, values, i, load_coded_grad(codes, bases, i));
    }
    if (i == count)
        return;
    _Alignas(CACHE_LINE_BYTES) char last[CACHE_LINE_BYTES];
    fill_line(last, codes + i, (size_t)(count - i));
    store_decoded(dtype, values, i, load_coded_grad(last, bases + i / BLOCK_ELEMENTS, 0));
}

static void decode_sum(const char *codes, const uint8_t *bases, int64_t count, int dtype,
                       char *values) {
    if (dtype == OPTIM_BF16)
        decode_sum_as(OPTIM_BF16, codes, bases, count, values);
    else
        decode_sum_as(OPTIM_F32, codes, bases, count, values);
}

#endif
