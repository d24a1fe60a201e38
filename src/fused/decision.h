/* What a step decides once for all of its tensors: the factor, the skip and the next loss scale.
 * Like the coefficients, this runs in the default floating-point mode. */
#ifndef FUSED_DECISION_H
#define FUSED_DECISION_H

#include "fused/norm.h"

/* Pointers are into the memory of the device that runs the step. */
struct step_settings {
    const int32_t *skip;
    const uint32_t *ranks_skip_reasons; /* what the ranks of a sharded step have found */
    const float *loss_scale;
    const double *grad_multiplier;
    double max_grad_norm;
    int32_t tensor_count; /* of the whole call, which may take several work lists */
    bool check_finite;
    bool zero_grad;
};

struct scaling_policy {
    double growth_factor, backoff_factor;
    int64_t growth_interval;
};

struct decision {
    double grad_factor;
    double grad_norm;
    double clip;
    double next_loss_scale;
    double lr_multiplier;
    int32_t tensor_count;
    uint32_t skip_reasons;
    bool zero_grad;
};

struct managed_scale {
    int64_t good_steps;
    float scale;
};

/* What an optimizer keeps on its device from one phase or step to the next. */
struct control {
    struct decision decision;
    optim_measurement measurement; /* optim_step's own */
    struct managed_scale managed;
    double lr_multiplier;
    double starts_ema; /* unless 0, any element of an average may not have started */
    unsigned long long tensors_clipped, tensors_skipped;
    unsigned newly_skipped; /* the tensors that the latest call added to tensors_skipped */
    unsigned arrivals;      /* of blocks that have measured their chunk; 0 at rest */
    unsigned bad_indices;   /* found by the latest sort of rows */
};

SHARED bool needs_measurement(const struct step_settings *settings) {
    return settings->check_finite || settings->max_grad_norm > 0;
}

SHARED double loss_scale_of(const struct step_settings *settings) {
    return settings->loss_scale ? (double)*settings->loss_scale : 1;
}

/* The factor before clipping; NaN if the caller's numbers make none. */
SHARED double unscaling_factor(const struct step_settings *settings) {
    const double scale = loss_scale_of(settings);
    const double factor = (settings->grad_multiplier ? *settings->grad_multiplier : 1) / scale;
    return scale > 0 && scale <= DBL_MAX && fabs(factor) <= DBL_MAX ? factor : (double)NAN;
}

/* min(1, limit / (norm + margin)). A limit of 0 or infinity is none. */
SHARED double clip_to(double limit, struct wide_number norm, double margin) {
    if (!(limit > 0 && limit <= DBL_MAX))
        return 1;
    /* A huge norm may not fit a double, though the clip does. */
    const double ratio = norm.exponent > 0 ? ldexp(limit / norm.value, -norm.exponent)
                                           : limit / (ldexp(norm.value, norm.exponent) + margin);
    return ratio > 1 ? 1 : ratio;
}

/* `measurement` may be NULL if the settings need none. */
SHARED struct decision decide(const struct step_settings *settings, double lr_multiplier,
                              const optim_measurement *measurement, bool bad_indices) {
    const double factor = unscaling_factor(settings);
    struct decision decision;
    decision.grad_norm = (double)NAN;
    decision.clip = 1;
    decision.next_loss_scale = loss_scale_of(settings);
    decision.lr_multiplier = lr_multiplier;
    decision.tensor_count = settings->tensor_count;
    decision.zero_grad = settings->zero_grad;
    decision.skip_reasons = settings->ranks_skip_reasons ? *settings->ranks_skip_reasons : 0;

    if (settings->skip && *settings->skip != 0)
        decision.skip_reasons |= OPTIM_SKIP_REQUESTED;
    if (bad_indices || (measurement && measurement->bad_indices != 0))
        decision.skip_reasons |= OPTIM_SKIP_BAD_INDEX;
    if (factor != factor) // NOLINT(misc-redundant-expression)
        decision.skip_reasons |= OPTIM_SKIP_BAD_SCALE;
    else if (settings->check_finite && measurement && measurement->overflows != 0)
        decision.skip_reasons |= OPTIM_SKIP_OVERFLOW;

    if (measurement) {
        const struct wide_number norm = norm_of(measurement);
        decision.grad_norm = ldexp(norm.value, norm.exponent);
        decision.clip = clip_to(settings->max_grad_norm, norm, 1e-6);
    }
    decision.grad_factor = factor * decision.clip;
    return decision;
}

/* A step that is skipped for another reason than overflow says nothing about the scale. */
SHARED void advance_loss_scale(struct control *control, const struct scaling_policy *policy) {
    struct managed_scale *managed = &control->managed;
    const double scale = (double)managed->scale;
    if (control->decision.skip_reasons & OPTIM_SKIP_OVERFLOW) {
        const double lowered = scale * policy->backoff_factor;
        managed->scale = lowered < (double)FLT_MIN ? FLT_MIN : (float)lowered;
        managed->good_steps = 0;
    } else if (!control->decision.skip_reasons &&
               ++managed->good_steps >= policy->growth_interval) {
        const double raised = scale * policy->growth_factor;
        if (raised <= (double)FLT_MAX)
            managed->scale = (float)raised;
        managed->good_steps = 0;
    }
    control->decision.next_loss_scale = (double)managed->scale;
}

#endif
