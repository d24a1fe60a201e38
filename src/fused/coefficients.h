/* The constants of one tensor's update. Host and device must agree on every bit, so this uses only
 * correctly rounded operations, and runs in the default floating-point mode. */
#ifndef FUSED_COEFFICIENTS_H
#define FUSED_COEFFICIENTS_H

#include "fused/decision.h"
#include "fused/factors.h"

/* Each is already rounded to the precision of the update. */
struct coefficients {
    double grad_factor;
    double grad_shift; /* a power of two that holds what of the factor is out of range; mostly 1 */
    double coupled_decay;
    double weight_keep;
    double one_minus_beta1;
    double beta2;
    double one_minus_beta2;
    double eps;
    double step_size;
    double longest_direction;
    double ema_share;
    struct pace pace;
    uint32_t noise_offset;
    uint32_t noise_step;
    bool shifts_grad;
    bool couples_decay;
    bool is_cautious;
    bool forgets_moment1;
    bool zeroes_grad;
    bool starts_ema; /* for the CPU, which copies it from the control block */
};

/* Total, because a step count in device memory cannot be checked without a wait. */
SHARED int64_t next_step(int64_t steps_done) {
    if (steps_done < 0)
        return 1;
    return steps_done == INT64_MAX ? steps_done : steps_done + 1;
}

/* 1 - beta^t, by squaring: `pow` differs from one platform to the next. */
SHARED double bias_correction(double beta, int64_t t) {
    if ((double)t * (1 - beta) > 80) /* the power is far too small to show */
        return 1;
    double power = 1;
    for (; t > 0; t >>= 1) {
        /* No branch, since the bits change at every step. */
        const double is_even = 1 - (double)(t & 1);
        power *= beta > is_even ? beta : is_even;
        beta *= beta;
    }
    return 1 - power;
}

SHARED double smallest_normal(bool f64) {
    return f64 ? DBL_MIN : (double)FLT_MIN;
}

SHARED double in_precision(double value, bool f64) {
    const double rounded = f64 ? value : (double)(float)value;
    return fabs(rounded) < smallest_normal(f64) ? 0 : rounded;
}

/* The most that |m| / sqrt(v) can be in exact arithmetic, by Cauchy and Schwarz. Compact moments
 * are held to it, since their rounding could take them past it. */
SHARED double longest_direction(double beta1, double beta2) {
    if (beta1 > 0 && beta1 * beta1 >= beta2)
        return (double)INFINITY;
    return (1 - beta1) / sqrt((1 - beta2) * (beta1 > 0 ? 1 - beta1 * beta1 / beta2 : 1));
}

/* What the rule's values are multiplied by, and the shares of them that make the new moments.
 * Without factors these are ones and the betas, and change no bit. */
struct scales {
    double of_direction, of_root_v, of_g; /* the direction is m over the root of v */
    double one_minus_beta1, beta2, one_minus_beta2;
};

SHARED struct scales scales_for(const struct device_tensor *tensor, struct scheduled now) {
    struct scales s = {1, 1, 1, 1 - now.beta1, now.beta2, 1 - now.beta2};
    if (!tensor->factors)
        return s;
    const struct decay m = decay_of(tensor, MOMENT1, now.beta1);
    const struct decay v = decay_of(tensor, MOMENT2, now.beta2);
    s.of_root_v = sqrt(v.factor);
    s.of_direction = m.factor / s.of_root_v;
    s.one_minus_beta1 = 1 - m.kept;
    s.of_g = (1 - now.beta1) * m.factor / s.one_minus_beta1;
    s.beta2 = v.kept;
    s.one_minus_beta2 = (1 - now.beta2) * v.factor / (s.of_g * s.of_g);
    return s;
}

/* The t of a tensor's next update. Its integer stays exact where the float no longer is. */
SHARED int64_t next_step_from(const int64_t *step, const float *given) {
    const bool is_set = given && *given != (float)*step && *given >= 0 && *given < 0x1p63F;
    return next_step(is_set ? (int64_t)*given : *step);
}

SHARED int64_t next_step_of(const struct device_tensor *tensor) {
    return next_step_from(tensor->step, tensor->float_step);
}

/* Ends a tensor's update, once nothing needs its coefficients to be worked out any more. */
SHARED void count_step(const struct device_tensor *tensor, const optim_config *configs) {
    *tensor->step = next_step_of(tensor);
    if (tensor->float_step)
        *tensor->float_step = (float)*tensor->step;
    if (tensor->factors)
        advance_factors(tensor, scheduled_now(&configs[tensor->group]));
}

/* What the rounding of update number `t` depends on. */
SHARED void set_rounding(struct coefficients *c, const optim_config *config,
                         const struct device_tensor *tensor, int64_t t) {
    const struct noise_time time =
        noise_time_of(config->seed, t, tensor->sparsity == OPTIM_SPARSE_LAZY);
    c->noise_offset = time.offset;
    c->noise_step = time.step;
    /* Beside a gradient that repeats, regular noise biases so coarse an m by more than AMSGrad's
     * convergence allows. So there every step has phases of its own. */
    if (tensor->layout.amsgrad && tensor->layout.moment1 == OPTIM_FORMAT_4BIT)
        c->noise_offset += (uint32_t)scrambled((uint64_t)t);
    c->pace = pace_of(tensor, scheduled_now(config).beta2, t);
}

/* For update number `t`, of the tensor or of one of its rows. A small step waits for these, so
 * they take no division by 1. */
SHARED struct coefficients coefficients_for(const optim_config *configs,
                                            const struct device_tensor *tensor, int64_t t,
                                            const struct decision *decision) {
    const optim_config *config = &configs[tensor->group];
    const bool f64 = tensor->layout.weights == OPTIM_F64;
    const struct scheduled now = scheduled_now(config);
    const struct scales scales = scales_for(tensor, now);
    const double grad_factor = decision->grad_factor * scales.of_g;
    const double smallest = smallest_normal(f64);
    const double lr = now.lr * decision->lr_multiplier * tensor->lr_scale;
    const bool corrects = !config->no_bias_correction;
    const double correction1 = corrects ? bias_correction(now.beta1, t) : 1;
    const double root_correction2 = corrects ? sqrt(bias_correction(now.beta2, t)) : 1;
    struct coefficients c;
    c.zeroes_grad = decision->zero_grad;
    c.starts_ema = false;

    /* A factor such as 2^-127 must not be flushed, so it is applied in two parts. */
    c.grad_shift = 1;
    if (fabs(grad_factor) < smallest)
        c.grad_shift = smallest;
    else if (fabs(grad_factor) > 1 / smallest)
        c.grad_shift = 1 / smallest;
    c.shifts_grad = c.grad_shift != 1;
    const double shifted = c.shifts_grad ? grad_factor / c.grad_shift : grad_factor;
    c.grad_factor = in_precision(config->maximize ? -shifted : shifted, f64);

    c.couples_decay = !config->decoupled_decay && config->weight_decay != 0;
    c.coupled_decay = in_precision(config->weight_decay * scales.of_g, f64);
    c.weight_keep = config->decoupled_decay ? in_precision(1 - lr * config->weight_decay, f64) : 1;
    c.is_cautious = config->cautious_decay && c.weight_keep != 1;
    c.ema_share = in_precision(1 - config->ema_decay, f64);

    c.forgets_moment1 = now.beta1 == 0;
    c.one_minus_beta1 = in_precision(scales.one_minus_beta1, f64);
    c.beta2 = in_precision(scales.beta2, f64);
    c.one_minus_beta2 = in_precision(scales.one_minus_beta2, f64);

    /* Moving the second correction into these two leaves one division for each element. */
    const double step_size = lr / correction1 * root_correction2;
    c.step_size = in_precision(tensor->factors ? step_size / scales.of_direction : step_size, f64);
    c.eps = in_precision(config->eps * (config->eps_before_correction ? 1 : root_correction2) *
                             scales.of_root_v,
                         f64);
    if (c.eps == 0 && config->eps > 0)
        c.eps = smallest; /* or a zero gradient would give 0 / 0 */

    c.longest_direction =
        has_compact_moments(tensor->layout)
            ? in_precision(longest_direction(now.beta1, now.beta2) * scales.of_direction, f64)
            : (double)INFINITY;
    set_rounding(&c, config, tensor, t);
    return c;
}

#endif
