/* The four operations, with one treatment of subnormals on every target:
 *
 *     an operand below the smallest normal number counts as zero, and so does a result that is
 *     still below it after rounding to full precision. The zero keeps the sign.
 *
 * That is what x86 does in hardware. Other targets make up the difference here.
 *
 * Included once for each precision, after a target's lane primitives, so it has no guard. */

/* For values from memory. Results of the functions below need no second flush. */
LANEWISE reals flushed(reals x) {
    if (HARDWARE_FLUSH != NO_FLUSH)
        return x;
    return choose(magnitude(x) < splat(REAL_MIN), x * splat(0), x);
}

/* A subnormal sum is exact, so all hardware agrees on it. */
LANEWISE reals add(reals a, reals b) {
    return flushed(a + b);
}

LANEWISE reals sub(reals a, reals b) {
    return flushed(a - b);
}

LANEWISE reals mul(reals a, reals b) {
    const reals product = a * b;
    if (HARDWARE_FLUSH == FLUSH_AFTER_ROUNDING)
        return product;
    /* Twice the product is rounded to full precision even where the product is at the boundary. */
    const reals doubled = (a + a) * b;
    const reals boundary = splat(2 * REAL_MIN);
    if (HARDWARE_FLUSH == FLUSH_BEFORE_ROUNDING)
        return choose(magnitude(doubled) == boundary, doubled * splat((real)0.5), product);
    return choose(magnitude(doubled) < boundary, product * splat(0), product);
}

/* For a product that needs no rounding, unless it is subnormal. */
LANEWISE reals exact_mul(reals a, reals b) {
    return flushed(a * b);
}

LANEWISE reals weighted_square(reals weight, reals x) {
    return mul(mul(weight, x), x);
}

/* For b >= 0. No quotient lies close enough under the boundary to round up to it at full precision,
 * so all hardware agrees on this too. */
LANEWISE reals divide(reals a, reals b) {
    const reals quotient = a / b;
    if (HARDWARE_FLUSH != NO_FLUSH)
        return quotient;
    return choose(magnitude(a) < b * splat(REAL_MIN), quotient * splat(0), quotient);
}

#ifndef HAS_MAXIMUM
/* A NaN on either side wins. Hardware that flushes still selects a subnormal `a` as it is, so every
 * target does. */
LANEWISE reals maximum(reals a, reals b) {
    return choose((flushed(a) > b) | is_nan(a), a, b);
}
#endif

LANEWISE reals root_of(reals x) {
    return square_root(flushed(x));
}

/* A NaN stays. */
LANEWISE reals clamped(reals x, reals lowest, reals highest) {
    return larger_or_second(lowest, smaller_or_second(highest, x));
}
