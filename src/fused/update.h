/* One set of lanes from memory, through the rule or into the norm.
 *
 * Included once for each precision, so it has no guard. The target first defines:
 *
 *     PRECISION                32 or 64
 *     real, reals, REAL_MIN    the scalar type, LANES of them, and its smallest normal value
 *     words, splat_word        a uint32_t in each lane
 *     HARDWARE_FLUSH           an `enum flush`
 *     splat, choose, magnitude, is_nan, is_plus_zero, square_root, load_reals, store_reals,
 *     add_products, larger_or_second (a > b ? a : b) and smaller_or_second
 */
#include "fused/arithmetic.h"
#include "fused/rule.h"

#if PRECISION == 32
#include "fused/formats.h"
#else
#include "fused/formats_f64.h"
#endif

LANEWISE reals load_grad(const char *grad, int64_t i, struct layout layout) {
    return layout.grad == NO_GRAD ? splat(0) : flushed(load_as(layout.grad, grad, i));
}

/* Updates elements [i, i + LANES) with the gradient `g`. If the layout has blocks, the caller must
 * gather the levels of a whole block and pass them to store_codes. */
LANEWISE struct levels update_lanes_with(reals g, const struct buffers *at, int64_t i,
                                         struct layout layout, const struct rule *rule) {
    struct values x;
    x.g = g;
    x.p = flushed(load_weights(at, i, layout));
    x.m = flushed(load_moment(at, MOMENT1, i, layout));
    x.v = flushed(load_moment(at, MOMENT2, i, layout));
    x.vmax = load_moment(at, MOMENT2_MAX, i, layout);

    x = adam(x, rule, layout.amsgrad, has_compact_moments(layout));

    const struct noise noise = needs_noise(layout) ? noise_at(at, i, rule) : no_noise();
    struct levels levels = {splat_word(0), splat_word(0)};
    store_weights(at, i, layout, x.p, &noise);
    store_moment(at, MOMENT1, i, layout, moment1_to_store(x, layout), &noise, &levels);
    store_moment(at, MOMENT2, i, layout, x.v, &noise, &levels);
    store_moment(at, MOMENT2_MAX, i, layout, x.vmax, &noise, &levels);
    return levels;
}

/* The same with the gradient in its buffer. */
LANEWISE struct levels update_lanes(const struct buffers *at, int64_t i, struct layout layout,
                                    const struct rule *rule) {
    const struct levels levels =
        update_lanes_with(load_grad(at->of[GRAD], i, layout), at, i, layout, rule);
    if (rule->zeroes_grad && layout.grad != NO_GRAD)
        store_zeros(layout.grad, at->of[GRAD], i);
    return levels;
}

/* A zero of either sign comes out as -0. See fused/ema.h. */
LANEWISE reals averaged(reals ema, reals p, reals share) {
    ema = flushed(ema);
    return -(splat(0) - add(ema, mul(share, sub(flushed(p), ema))));
}

LANEWISE reals load_ema(const struct buffers *at, int64_t i, reals p) {
    const reals stored = load_reals(at->of[EMA], i);
    return choose(is_plus_zero(stored), p, stored);
}

/* For weights that stay as they are. With a share of 0, it only starts what has not started. */
LANEWISE reals next_ema(const struct buffers *at, int64_t i, struct layout layout, real share) {
    const reals p = load_weights(at, i, layout), ema = load_ema(at, i, p);
    return share == 0 ? choose(is_plus_zero(ema), -ema, ema) : averaged(ema, p, splat(share));
}

LANEWISE void move_ema_lanes(const struct buffers *at, int64_t i, struct layout layout,
                             real share) {
    store_reals(at->of[EMA], i, next_ema(at, i, layout, share));
}

/* Comes before the update, unless the average is known to have started. */
LANEWISE void start_ema_lanes(const struct buffers *at, int64_t i, struct layout layout) {
    move_ema_lanes(at, i, layout, 0);
}

/* Comes after the update, and takes the weights as they are stored, with their master. An element
 * that was zeroed unnoticed starts from those, one update late. */
LANEWISE void update_ema_lanes(const struct buffers *at, int64_t i, struct layout layout,
                               reals share) {
    const reals p = load_weights(at, i, layout);
    store_reals(at->of[EMA], i, averaged(load_ema(at, i, p), p, share));
}

/* Adds each lane's square to its sum. `scale` is from scale_for. A NaN shows in the sum alone. */
LANEWISE void measure_lanes(reals g, reals scale, double *sums, reals *largest) {
    *largest = larger_or_second(magnitude(g), *largest);
    if (PRECISION == 32) {
        add_products(sums, g, g);
    } else {
        const reals scaled = mul(scale, g);
        add_products(sums, mul(scaled, scaled), splat(1));
    }
}
