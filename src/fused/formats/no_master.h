/* Weights without a master, rounded to nearest or stochastically.
 *
 * A part of fused/formats/lanes.h, so it has no guard. */

LANEWISE reals load_alone(struct weights_at w) {
    return load_as(w.dtype, w.weights, w.i);
}

LANEWISE void store_nearest(struct weights_at w, reals x, words noise) {
    (void)noise;
    store_as(w.dtype, w.weights, w.i, x);
}

LANEWISE void store_stochastic(struct weights_at w, reals x, words noise) {
    store_high_u16(w.weights, w.i, dithered(roundable_bits(x), noise, 16));
}
