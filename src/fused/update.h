/* One set of lanes from memory, through the rule or into the norm.
 *
 * Included once for each precision, so it has no guard. The target first defines:
 *
 *     PRECISION                32 or 64
 *     real, reals, REAL_MIN    the scalar type, LANES of them, and its smallest normal value
 *     HARDWARE_FLUSH           an `enum flush`
 *     splat, choose, magnitude, is_nan, square_root, load_reals, store_reals, add_products
 */
#include "fused/arithmetic.h"
#include "fused/formats.h"
#include "fused/rule.h"

/* Updates elements [i, i + LANES) with the gradient `g`. */
LANEWISE void update_lanes_with(reals g, const struct buffers *at, int64_t i, struct layout layout,
                                const struct rule *rule) {
    struct values x;
    x.g = g;
    x.p = flushed(load_weights(at, i, layout));
    x.m = flushed(load_reals(at->of[MOMENT1], i));
    x.v = flushed(load_reals(at->of[MOMENT2], i));
    x.vmax = layout.amsgrad ? flushed(load_reals(at->of[MOMENT2_MAX], i)) : splat(0);

    x = adam(x, rule, layout.amsgrad);

    store_weights(at, i, layout, x.p);
    store_reals(at->of[MOMENT1], i, x.m);
    store_reals(at->of[MOMENT2], i, x.v);
    if (layout.amsgrad)
        store_reals(at->of[MOMENT2_MAX], i, x.vmax);
}

/* The same with the gradient in its buffer. */
LANEWISE void update_lanes(const struct buffers *at, int64_t i, struct layout layout,
                           const struct rule *rule) {
    update_lanes_with(load_grad(at->of[GRAD], i, layout), at, i, layout, rule);
    if (rule->zeroes_grad && layout.grad != NO_GRAD)
        store_as(layout.grad, at->of[GRAD], i, splat(0));
}

/* Adds each lane's square to its sum. `scale` is from scale_for. A NaN shows in the sum alone. */
LANEWISE void measure_lanes(reals g, reals scale, double *sums, reals *largest) {
    *largest = choose(magnitude(g) > *largest, magnitude(g), *largest);
    if (PRECISION == 32) {
        add_products(sums, g, g);
    } else {
        const reals scaled = mul(scale, g);
        add_products(sums, mul(scaled, scaled), splat(1));
    }
}
