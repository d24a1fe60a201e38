/* An f32 copy of the weights. A master that no longer rounds to its weight is stale: the caller has
 * overwritten the weight.
 *
 * A part of fused/formats/lanes.h, so it has no guard. */

LANEWISE reals with_master(reals weights, reals master, int dtype, bool is_stochastic) {
    if (is_stochastic) /* less than a step apart, on either side */
        return choose(bits_of(master) - bits_of(weights) + 0xffffU <= 0x1fffeU, master, weights);
    const words shown =
        dtype == OPTIM_F16 ? bits_of(rounded_to_f16(master)) : nearest_bf16(master) << 16;
    return choose(shown == bits_of(weights), master, weights);
}

LANEWISE reals load_f32_master(struct weights_at w) {
    return with_master(load_alone(w), load_reals(w.master, w.i), w.dtype, false);
}

LANEWISE void store_f32_master(struct weights_at w, reals x, words noise) {
    store_nearest(w, x, noise);
    store_reals(w.master, w.i, x);
}

LANEWISE reals load_f32_stochastic(struct weights_at w) {
    return with_master(load_alone(w), load_reals(w.master, w.i), w.dtype, true);
}

LANEWISE void store_f32_stochastic(struct weights_at w, reals x, words noise) {
    store_stochastic(w, x, noise);
    store_reals(w.master, w.i, x);
}
