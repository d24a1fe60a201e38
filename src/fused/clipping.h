/* Clipping each tensor by its own norm. Like the decision, this runs in the default floating-point
 * mode. The limit that follows a running average is AdaGC's (Wang et al., 2025). */
#ifndef FUSED_CLIPPING_H
#define FUSED_CLIPPING_H

#include "fused/decision.h"
#include "fused/tensor.h"

/* What an optimizer keeps for each tensor while tensors are measured one by one. */
struct tensor_scratch {
    optim_measurement measurement; /* unless the caller has given a place for it */
    double grad_factor;            /* for the CPU's threads, since the average has moved on */
};

SHARED bool clips_each_tensor(const optim_config *config) {
    return config->max_tensor_norm > 0 || config->max_norm_ratio > 0;
}

SHARED optim_measurement *measurement_of(const struct device_tensor *tensor,
                                         struct tensor_scratch *scratch) {
    return tensor->measurement ? tensor->measurement : &scratch->measurement;
}

/* Clipped norms alone would take thousands of steps to follow a rise of some orders. So a norm of
 * over FAR_ABOVE times its limit adds to a strain, and any other takes 1 off. The strain is full
 * after 20 such norms in a row, and never while they are under a quarter of all. Then the average
 * rises to each clipped norm, but by RISE times at most, so a spike is stopped even then. */
enum { FAR_ABOVE = 2, STRAIN_OF_ONE = 3, FULL_STRAIN = 20 * STRAIN_OF_ONE, RISE = 4 };

/* The strain is stored in the fraction of the count. */
#define STRAIN_UNIT 0x1p-24

struct norm_average {
    double value, count, strain;
};

/* Total, because device memory cannot be checked without a wait: nonsense starts afresh. */
SHARED struct norm_average norm_average_of(const struct device_tensor *tensor) {
    const struct norm_average fresh = {0, 0, 0};
    if (!tensor->norm_average)
        return fresh;
    const double count = floor(tensor->norm_average[1]);
    const double strain = (tensor->norm_average[1] - count) / STRAIN_UNIT;
    const struct norm_average stored = {tensor->norm_average[0], count,
                                        strain <= (double)FULL_STRAIN ? strain : 0};
    return stored.value > 0 && stored.value <= DBL_MAX && stored.count >= 1 ? stored : fresh;
}

/* The share of the average that a new norm takes. */
SHARED double newest_share(const optim_config *config) {
    return 1 - (config->norm_decay > 0 ? config->norm_decay : 0.98);
}

/* Under its own limit an average can rise only slowly, so it must not begin from a few norms that
 * happen to be small. Until it has enough, it is their plain mean, and limits nothing. */
SHARED bool is_warm(struct norm_average average, const optim_config *config) {
    return (average.count + 0.5) * newest_share(config) >= 1;
}

SHARED double next_strain(double strain, double excess) {
    if (excess > (strain < (double)FULL_STRAIN ? (double)FAR_ABOVE : 1))
        return fmin(strain + (double)STRAIN_OF_ONE, (double)FULL_STRAIN);
    return fmax(strain - 1, 0.0);
}

/* `norm` is after clipping, and the other limits alone would have left it `excess` times as long.
 * A gradient of zeros, such as an idle expert's, says nothing about the size of the next. */
SHARED void take_in_norm(const struct device_tensor *tensor, const optim_config *config,
                         double norm, double excess) {
    if (!tensor->norm_average || !(norm > 0 && norm <= DBL_MAX))
        return;
    const struct norm_average old = norm_average_of(tensor);
    const double share = is_warm(old, config) ? newest_share(config) : 1 / (old.count + 1);
    const double strain = next_strain(old.strain, excess);
    double value = old.value + share * (norm - old.value);
    if (strain >= (double)FULL_STRAIN)
        value = fmax(value, fmin(norm * excess, (double)RISE * old.value));
    tensor->norm_average[0] = value;
    tensor->norm_average[1] = old.count + 1 + strain * STRAIN_UNIT;
}

/* Narrows the decision of a step that is not skipped to one tensor with a finite gradient, and
 * advances its average. Returns whether its own limits have shortened the gradient. */
SHARED bool clip_tensor(const struct device_tensor *tensor, const optim_config *config,
                        const optim_measurement *own, const struct step_settings *settings,
                        struct decision *decision) {
    const struct wide_number norm = norm_of(own);
    const struct norm_average average = norm_average_of(tensor);
    const double fixed = clip_to(config->max_tensor_norm, norm, 0);
    const double relative =
        is_warm(average, config) ? clip_to(config->max_norm_ratio * average.value, norm, 0) : 1;
    const double clip = fixed < relative ? fixed : relative;
    const double excess = fmin(fixed, decision->clip) / relative;
    const bool shortens = clip < decision->clip;
    if (shortens) {
        decision->clip = clip;
        decision->grad_factor = unscaling_factor(settings) * clip;
    }
    take_in_norm(tensor, config, ldexp(norm.value * decision->clip, norm.exponent), excess);
    return shortens;
}

#endif
