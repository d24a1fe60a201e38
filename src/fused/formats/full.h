/* A moment in f32.
 *
 * A part of fused/formats/lanes.h, so it has no guard. */

LANEWISE reals load_full(struct coding c) {
    return from_bits(c.code);
}

LANEWISE words store_full(struct coding c) {
    return bits_of(c.value);
}
