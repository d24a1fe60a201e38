/* Each number format as a load and a store around the rule.
 *
 * Included once for each precision, so it has no guard. For f32, the target also defines `words`
 * (a uint32_t in each lane), bits_of, from_bits, load_u16, store_u16, load_f16, store_f16 and
 * rounded_to_f16. */

#if PRECISION == 32

/* To nearest, ties to even. The carry would turn some NaNs into numbers. */
LANEWISE reals rounded_to_bf16(reals x) {
    const words bits = bits_of(x);
    const reals rounded = from_bits((bits + 0x7fffU + (bits >> 16 & 1U)) & 0xffff0000U);
    return choose(is_nan(x), splat(NAN), rounded);
}

LANEWISE reals load_as(int dtype, const char *buffer, int64_t i) {
    if (dtype == OPTIM_BF16)
        return from_bits(load_u16(buffer, i) << 16);
    return dtype == OPTIM_F16 ? load_f16(buffer, i) : load_reals(buffer, i);
}

LANEWISE void store_as(int dtype, char *buffer, int64_t i, reals x) {
    if (dtype == OPTIM_BF16)
        store_u16(buffer, i, bits_of(rounded_to_bf16(x)) >> 16);
    else if (dtype == OPTIM_F16)
        store_f16(buffer, i, x);
    else
        store_reals(buffer, i, x);
}

/* A master that no longer rounds to its weight is stale: the caller has overwritten the weight. */
LANEWISE reals load_weights(const struct buffers *at, int64_t i, struct layout layout) {
    const reals weights = load_as(layout.weights, at->of[WEIGHTS], i);
    if (layout.master != OPTIM_MASTER_F32)
        return weights;
    const reals master = load_reals(at->of[MASTER], i);
    const reals shown =
        layout.weights == OPTIM_F16 ? rounded_to_f16(master) : rounded_to_bf16(master);
    return choose(bits_of(shown) == bits_of(weights), master, weights);
}

#else

LANEWISE reals load_as(int dtype, const char *buffer, int64_t i) {
    (void)dtype;
    return load_reals(buffer, i);
}

LANEWISE void store_as(int dtype, char *buffer, int64_t i, reals x) {
    (void)dtype;
    store_reals(buffer, i, x);
}

LANEWISE reals load_weights(const struct buffers *at, int64_t i, struct layout layout) {
    return load_as(layout.weights, at->of[WEIGHTS], i);
}

#endif

LANEWISE void store_weights(const struct buffers *at, int64_t i, struct layout layout, reals x) {
    store_as(layout.weights, at->of[WEIGHTS], i, x);
    if (layout.master == OPTIM_MASTER_F32)
        store_reals(at->of[MASTER], i, x);
}

LANEWISE reals load_grad(const char *grad, int64_t i, struct layout layout) {
    return layout.grad == NO_GRAD ? splat(0) : flushed(load_as(layout.grad, grad, i));
}
