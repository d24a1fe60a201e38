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

/* Lazy rows do not decay together, so they cannot share any. A moment in blocks can take a format
 * with a factor later in the run. */
SHARED bool can_have_factors(const struct device_tensor *tensor) {
    return has_blocks(tensor->layout) && !is_lazy(tensor);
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

/* What a lazy tensor has in place of v's factor. */
struct pace {
    float quiet_share; /* a v that keeps less than this of itself is paced; 0 if none is */
    uint32_t drop;     /* from its bits: a whole number of levels, mostly none */
};

/* Each level falls at a random point of its time, so that no period of visits can suit them. */
SHARED int64_t levels_fallen(double levels) {
    const int64_t whole = (int64_t)levels;
    return whole +
           ((double)(scrambled((uint64_t)whole + 1) >> 11) * 0x1p-53 < levels - (double)whole);
}

SHARED struct pace pace_of(const struct device_tensor *tensor, double beta2, int64_t t) {
    struct pace pace = {0, 0};
    if (!is_lazy(tensor) || !is_one_of(tensor->layout.moment2, FORMATS_WITH_FACTORS))
        return pace;
    const int levels_in_octave = format_bits(tensor->layout.moment2) == 8 ? 8 : 2;
    const double octaves = (1 - beta2) / (1 + beta2) * 2.8853900817779268; /* -log2(beta2) */
    const double rate = octaves * levels_in_octave;
    if (rate > 0.5) /* such a v forgets its roundings before they add up */
        return pace;
    const int64_t levels = levels_fallen((double)t * rate) - levels_fallen((double)(t - 1) * rate);
    pace.quiet_share = (float)(beta2 + (1 - beta2) / 4);
    pace.drop = (uint32_t)lesser(levels, 2) * (1U << 23) / (uint32_t)levels_in_octave;
    return pace;
}

#endif
