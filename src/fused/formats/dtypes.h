/* The dtypes of weights and gradients.
 *
 * A part of fused/formats/lanes.h, so it has no guard. */

/* To nearest, ties to even. */
LANEWISE words nearest_bf16(reals x) {
    const words bits = roundable_bits(x);
    return (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
}

LANEWISE reals load_as(int dtype, const char *buffer, int64_t i) {
    if (dtype == OPTIM_BF16)
        return from_bits(load_high_u16(buffer, i));
    return dtype == OPTIM_F16 ? load_f16(buffer, i) : load_reals(buffer, i);
}

LANEWISE void store_as(int dtype, char *buffer, int64_t i, reals x) {
    if (dtype == OPTIM_BF16)
        store_u16(buffer, i, nearest_bf16(x));
    else if (dtype == OPTIM_F16)
        store_f16(buffer, i, x);
    else
        store_reals(buffer, i, x);
}

LANEWISE void store_zeros(int dtype, char *buffer, int64_t i) {
    if (dtype_bytes(dtype) == 2)
        store_u16(buffer, i, splat_word(0));
    else
        store_reals(buffer, i, splat(0));
}
