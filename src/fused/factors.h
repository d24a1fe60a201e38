/* The factors of coarse moments: what is stored is the moment times its factor.
 *
 * A step's decay is small beside a level, and rounding it again and again lets a moment wander off.
 * So the factor takes the decay, and what is stored changes only by the gradient and by powers of
 * two, which are exact. */
#ifndef FUSED_FACTORS_H
#define FUSED_FACTORS_H

#include "fused/device_values.h"
#include "fused/tensor.h"

/* A tensor has one for m and then one for v. */
enum { FACTORS = 2, FACTOR_LIMIT = 4 };

/* Lazy rows do not decay together, so they cannot share any. */
SHARED bool can_have_factors(const struct device_tensor *tensor) {
    return has_moment_in(tensor->layout, FORMATS_WITH_FACTORS) && !is_lazy(tensor);
}

/* Where a moment's factor is, or NULL if it is stored as it is. */
SHARED double *factor_address(const struct device_tensor *tensor, int moment) {
    return tensor->factors && is_one_of(format_of(tensor->layout, moment), FORMATS_WITH_FACTORS)
               ? &tensor->factors[moment - MOMENT1]
               : NULL;
}

SHARED bool is_factor(double stored) {
    return stored == 0 || (stored >= 1 && stored < (double)FACTOR_LIMIT);
}

/* Fresh state is zeros. Total, because device memory cannot be checked without a wait. */
SHARED double factor_from(double stored) {
    return stored != 0 && is_factor(stored) ? stored : 1;
}

/* One step's decay of a moment. */
struct decay {
    double kept;   /* of what is stored */
    double factor; /* after the step */
};

SHARED struct decay decay_of(const struct device_tensor *tensor, int moment, double beta) {
    const double *stored = factor_address(tensor, moment);
    struct decay decay = {beta, 1};
    if (!stored)
        return decay;
    if (beta < 0x1p-100) { /* the other quotient could overflow */
        decay.kept = beta / factor_from(*stored);
        return decay;
    }
    int exponent;
    decay.factor = 2 * frexp(factor_from(*stored) / beta, &exponent);
    decay.kept = ldexp(1.0, 1 - exponent);
    /* The rule moves m a part of the way to the gradient, and that part must not be 0. */
    if (moment == MOMENT1 && decay.kept == 1) {
        decay.kept = 2;
        decay.factor *= 2;
    }
    return decay;
}

SHARED void advance_factors(const struct device_tensor *tensor, struct scheduled now) {
    UNROLLED
    for (int moment = MOMENT1; moment <= MOMENT2; moment++)
        if (factor_address(tensor, moment))
            *factor_address(tensor, moment) =
                decay_of(tensor, moment, moment == MOMENT1 ? now.beta1 : now.beta2).factor;
}

#endif
