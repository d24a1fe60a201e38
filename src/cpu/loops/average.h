/* Averaging the gradients of several ranks.
 *
 * A part of cpu/loops/loops.c, so it has no guard. */

LANEWISE void average_as(int dtype, char *values, const char *const *grads, int64_t grad_count,
                         int64_t first, int64_t end, reals divisor) {
    const struct layout layout = layout_of_grad(dtype);
    int64_t i = first;
    for (; i + LINE_ELEMENTS <= end; i += LINE_ELEMENTS) {
        reals sums[LINE_VECTORS];
        UNROLLED
        for (int64_t k = 0; k < LINE_VECTORS; k++)
            sums[k] = load_grad(grads[0], i + k * LANES, layout);
        for (int64_t g = 1; g < grad_count; g++) {
            UNROLLED
            for (int64_t k = 0; k < LINE_VECTORS; k++)
                sums[k] = add(sums[k], load_grad(grads[g], i + k * LANES, layout));
        }
        UNROLLED
        for (int64_t k = 0; k < LINE_VECTORS; k++)
            store_reals(values, i + k * LANES, divide(sums[k], divisor));
    }
    for (; i < end; i += LANES) {
        const int64_t stop = lesser(i + LANES, end);
        reals sum = load_last_grad(grads[0], i, stop, layout);
        for (int64_t g = 1; g < grad_count; g++)
            sum = add(sum, load_last_grad(grads[g], i, stop, layout));
        sum = divide(sum, divisor);
        memcpy(values + i * (int64_t)sizeof(real), &sum, (size_t)(stop - i) * sizeof(real));
    }
}

static void average(char *values, const char *const *grads, int64_t grad_count, int64_t first,
                    int64_t end, int dtype, double divisor) {
    const reals divisors = splat((real)divisor);
    if (dtype == DTYPE)
        average_as(DTYPE, values, grads, grad_count, first, end, divisors);
    else if (dtype == OPTIM_BF16)
        average_as(OPTIM_BF16, values, grads, grad_count, first, end, divisors);
    else
        average_as(OPTIM_F16, values, grads, grad_count, first, end, divisors);
}
