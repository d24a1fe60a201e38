/* A master that holds only the 16 or 8 bits that follow those of a bf16 weight.
 *
 * A part of fused/formats/lanes.h, so it has no guard. */

/* `remainder` is a signed 16-bit number. One left from before the caller overwrote the weight is
 * within half a step of it, unless it makes a NaN of a zero or an infinity. */
LANEWISE reals with_remainder(reals weights, words remainder) {
    const reals joined = from_bits((bits_of(weights) | (remainder ^ 0x8000U)) - 0x8000U);
    return unless_nan(joined, weights);
}

LANEWISE reals load_split16(struct weights_at w) {
    return with_remainder(load_alone(w), load_u16(w.master, w.i));
}

LANEWISE void store_split16(struct weights_at w, reals x, words noise) {
    (void)noise;
    const words bits = roundable_bits(x);
    store_high_u16(w.weights, w.i, bits + 0x8000U);
    store_u16(w.master, w.i, bits & 0xffffU);
}

LANEWISE reals load_split8(struct weights_at w) {
    return with_remainder(load_alone(w), load_u8(w.master, w.i) << 8);
}

LANEWISE void store_split8(struct weights_at w, reals x, words noise) {
    const words bits = dithered(roundable_bits(x), noise, 8);
    store_high_u16(w.weights, w.i, bits + 0x8000U);
    store_u8(w.master, w.i, bits >> 8 & 0xffU);
}
