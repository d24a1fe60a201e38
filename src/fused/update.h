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
#include "fused/formats/lanes.h"
#else
#include "fused/formats/lanes_f64.h"
#endif

LANEWISE reals load_grad(const char *grad, int64_t i, struct layout layout) {
    return layout.grad == NO_GRAD ? splat(0) : flushed(load_as(layout.grad, grad, i));
}

/* Elements [i, i + LANES) as they are stored. The other values are zero. */
LANEWISE struct values load_moments(const struct buffers *at, int64_t i, struct layout layout) {
    struct values x;
    x.p = x.g = x.direction = splat(0);
    x.vmax = load_moment(at, MOMENT2_MAX, i, format_of(layout, MOMENT2_MAX), splat(0));
    x.v = load_moment(at, MOMENT2, i, layout.moment2, x.vmax);
    x.m = load_moment(at, MOMENT1, i, layout.moment1, x.v);
    return x;
}

/* From what was loaded to what is to be stored. `g` is flushed already. */
LANEWISE struct values stepped(reals p, reals g, struct values x, struct layout layout,
                               const struct rule *rule, int stages) {
    x.p = flushed(p);
    x.g = g;
    x.m = flushed(x.m);
    x.v = flushed(x.v);
    return moments_to_store(adam(x, rule, layout, stages), x, layout, rule);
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
