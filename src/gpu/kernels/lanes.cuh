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

LANEWISE reals larger_or_second(reals a, reals b) {
    return a > b ? a : b;
}

LANEWISE reals smaller_or_second(reals a, reals b) {
    return a < b ? a : b;
}

LANEWISE reals magnitude(reals x) {
    return sizeof x == sizeof(float) ? (real)fabsf((float)x) : (real)fabs((double)x);
}

LANEWISE bool is_nan(reals x) {
    return x != x; // NOLINT(misc-redundant-expression)
}

LANEWISE bool is_plus_zero(reals x) {
    return x == 0 && !signbit(x);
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

/* Every product that the norm asks for is exact in a double, so fusing changes no bit. Floats come
 * as squares, and are widened as integers, since a GeForce card converts as slowly as it adds
 * doubles. One gets a bias so low that zero stays zero, and the other one so high that an infinity
 * or a NaN stays one. The two biases cancel. */
LANEWISE void add_products(double *sums, reals a, reals b) {
#if PRECISION == 32
    const auto widened = [](float x, uint64_t bias) {
        const uint64_t bits = (uint64_t{bits_of(x) & INT32_MAX} << 29) + (bias << 52);
        double wide;
        memcpy(&wide, &bits, sizeof wide);
        return wide;
    };
    *sums = fma(widened(a, 0), widened(b, 2047 - 255), *sums);
#else
    *sums = fma(a, b, *sums);
#endif
}

#include "fused/update.h"

LANEWISE reals load_any_grad(const char *grad, [[maybe_unused]] const uint8_t *bases, int64_t i,
                             struct layout layout) {
#if PRECISION == 32
    if (layout.grad == CODED_GRAD)
        return flushed(load_coded_grad(grad, bases, i));
#endif
    return load_grad(grad, i, layout);
}

/* Lets a template take the precision as an argument. */
struct precision {
    using scalar = real;

    struct constants {
        struct rule rule;
        real ema_share;
    };

    LANEWISE constants prepare(const struct coefficients *coefficients) {
        return {rule_from(coefficients), (real)coefficients->ema_share};
    }

    /* The whole warp must call these two, with an element for each thread in order. */
    LANEWISE void update_with(real g, const struct buffers *at, int64_t i, bool inside,
                              struct layout layout, const constants *constants) {
        struct values x = {};
        struct noise noise = no_noise();
        if (inside) {
            if (layout.ema)
                start_ema_lanes(at, i, layout);
            x = stepped(load_weights(at, i, layout), g, load_moments(at, i, layout), layout,
                        &constants->rule, ALL_STAGES);
            if (needs_noise(layout))
                noise = noise_at(at, i, &constants->rule);
            store_weights(at, i, layout, x.p, &noise);
        }
        if (has_blocks(layout))
            vendor::sync_lanes(); /* all have loaded the bytes that they share */
        store_moments(at, i, inside, layout, &x, &noise, 1);
        if (inside && layout.ema)
            update_ema_lanes(at, i, layout, constants->ema_share);
    }

    LANEWISE void update(const struct buffers *at, const uint8_t *grad_bases, int64_t i,
                         bool inside, struct layout layout, const constants *constants) {
        const real g = inside ? load_any_grad(at->of[GRAD], grad_bases, i, layout) : 0;
        if (inside && constants->rule.zeroes_grad && layout.grad != NO_GRAD)
            store_zeros(layout.grad, at->of[GRAD], i);
        update_with(g, at, i, inside, layout, constants);
    }

    LANEWISE void move_ema(const struct buffers *at, int64_t i, struct layout layout,
                           const constants *constants) {
        move_ema_lanes(at, i, layout, constants->ema_share);
    }

    LANEWISE void measure(real g, real scale, double *squares, real *largest) {
        measure_lanes(g, scale, squares, largest);
    }

    LANEWISE real grad(int dtype, const char *buffer, int64_t i) {
        return load_grad(buffer, i, layout_of_grad(dtype));
    }

    /* `add`, but one instruction in f32: the sum of a long row is one chain of these. */
    LANEWISE real sum(real a, real b) {
        return PRECISION == 32 ? (real)vendor::flushing_add((float)a, (float)b) : add(a, b);
    }

    /* A pass into a sum that is not coded. */
    LANEWISE void accumulate(int sum_dtype, char *sum, int grad_dtype, const char *grad, int64_t i,
                             bool overwrites) {
        const real g = load_as(grad_dtype, grad, i);
        store_as(sum_dtype, sum, i, overwrites ? g : load_as(sum_dtype, sum, i) + g);
    }

    LANEWISE real mean(real sum, int32_t count) {
        return divide(sum, (real)count);
    }
};
