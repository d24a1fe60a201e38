/* A moment in bf16, rounded stochastically.
 *
 * A part of fused/formats/lanes.h, so it has no guard. */

LANEWISE reals load_bf16(struct coding c) {
    return from_bits(c.code << 16);
}

LANEWISE words store_bf16(struct coding c) {
    const words bits = c.moment == MOMENT1 ? roundable_bits(c.value) : roundable_size(c.value);
    return dithered(bits, c.noise, 16) >> 16;
}
