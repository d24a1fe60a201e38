/* The lane primitives of fused/update.h, for the one lane of a GPU thread.
 *
 * Included once for each precision, after `real` and `REAL_MIN`, so it has no guard. */

using reals = real;

constexpr enum flush HARDWARE_FLUSH = NO_FLUSH;

LANEWISE reals splat(real x) {
    return x;
}

LANEWISE reals choose(bool condition, reals yes, reals no) {
    return condition ? yes : no;
}

LANEWISE reals magnitude(reals x) {
    return sizeof x == sizeof(float) ? (real)fabsf((float)x) : (real)fabs((double)x);
}

LANEWISE bool is_nan(reals x) {
    return x != x; // NOLINT(misc-redundant-expression)
}

LANEWISE reals square_root(reals x) {
    return sizeof x == sizeof(float) ? (real)sqrtf((float)x) : (real)sqrt((double)x);
}

LANEWISE reals load_reals(const char *buffer, int64_t i) {
    return read_at<real>(buffer, i);
}

LANEWISE void store_reals(char *buffer, int64_t i, reals x) {
    write_at(buffer, i, x);
}

#include "fused/update.h"

/* Lets a template take the precision as an argument. */
struct precision {
    using constants = struct rule;

    LANEWISE constants prepare(const struct coefficients *coefficients) {
        return rule_from(coefficients);
    }

    LANEWISE void update(const struct buffers *at, int64_t i, struct layout layout,
                         const constants *constants) {
        update_lanes(at, i, layout, constants);
    }
};
