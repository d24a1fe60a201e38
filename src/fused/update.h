/* One set of lanes from memory, through the rule, and back.
 *
 * Included once for each precision, so it has no guard. The target first defines:
 *
 *     real, reals, REAL_MIN    the scalar type, LANES of them, and its smallest normal value
 *     HARDWARE_FLUSH           an `enum flush`
 *     splat, choose, magnitude, is_nan, square_root, load_reals, store_reals
 */
#include "fused/arithmetic.h"
#include "fused/rule.h"

/* Updates elements [i, i + LANES). */
LANEWISE void update_lanes(const struct buffers *at, int64_t i, struct layout layout,
                           const struct rule *rule) {
    struct values x;
    x.p = flushed(load_reals(at->of[WEIGHTS], i));
    x.g = flushed(load_reals(at->of[GRAD], i));
    x.m = flushed(load_reals(at->of[MOMENT1], i));
    x.v = flushed(load_reals(at->of[MOMENT2], i));
    x.vmax = layout.amsgrad ? flushed(load_reals(at->of[MOMENT2_MAX], i)) : splat(0);

    x = adam(x, rule, layout.amsgrad);

    store_reals(at->of[WEIGHTS], i, x.p);
    store_reals(at->of[MOMENT1], i, x.m);
    store_reals(at->of[MOMENT2], i, x.v);
    if (layout.amsgrad)
        store_reals(at->of[MOMENT2_MAX], i, x.vmax);
}
