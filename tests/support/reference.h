/* The rule as the papers write it, in long double. It shares no code with the library. */
#ifndef SUPPORT_REFERENCE_H
#define SUPPORT_REFERENCE_H

#include <math.h>

#include "optim.h"

struct reference {
    long double p, m, v, vmax;
};

/* The second half of a step: the weight, from moments that are already updated. */
static inline void reference_move(struct reference *x, const optim_config *config,
                                  long double lr_scale, int64_t t) {
    const long double beta1 = config->beta1, beta2 = config->beta2, eps = config->eps;
    const long double lr = lr_scale * (long double)config->lr, decay = config->weight_decay;
    const long double correction1 =
        config->no_bias_correction ? 1 : 1 - powl(beta1, (long double)t);
    const long double correction2 =
        config->no_bias_correction ? 1 : 1 - powl(beta2, (long double)t);
    const long double u = config->amsgrad ? x->vmax : x->v;
    const long double denominator = config->eps_before_correction
                                        ? (sqrtl(u) + eps) / sqrtl(correction2)
                                        : sqrtl(u / correction2) + eps;
    if (config->decoupled_decay && !(config->cautious_decay && x->m * x->p < 0))
        x->p -= lr * decay * x->p;
    x->p -= lr * (x->m / correction1) / denominator;
}

static inline void reference_step(struct reference *x, long double grad, const optim_config *config,
                                  long double lr_scale, int64_t t) {
    const long double beta1 = config->beta1, beta2 = config->beta2, decay = config->weight_decay;
    long double g = config->maximize ? -grad : grad;
    if (!config->decoupled_decay)
        g += decay * x->p;
    x->m = beta1 * x->m + (1 - beta1) * g;
    x->v = beta2 * x->v + (1 - beta2) * g * g;
    if (config->amsgrad && x->v > x->vmax)
        x->vmax = x->v;
    reference_move(x, config, lr_scale, t);
}

/* With what docs/formats.md adds for compact moments: Adam's bound, and the divisor of a coarse
 * maximum. Returns that divisor's square. */
static inline long double reference_step_as(const optim_tensor *formats, struct reference *x,
                                            long double grad, const optim_config *config,
                                            long double lr_scale, int64_t t) {
    const long double beta1 = config->beta1, beta2 = config->beta2;
    const struct reference old = *x;
    reference_step(x, grad, config, lr_scale, t);
    struct reference moving = {old.p, x->m, x->v, config->amsgrad ? x->vmax : x->v};
    if (formats->moment2_format == OPTIM_FORMAT_8BIT_AMSGRAD && x->v <= old.vmax * 4 / 3)
        moving.vmax = old.vmax;
    if (formats->moment2_format > OPTIM_FORMAT_FULL && beta1 * beta1 < beta2) {
        const bool scales_eps = !config->eps_before_correction && !config->no_bias_correction;
        const long double eps =
            config->eps * (scales_eps ? sqrtl(1 - powl(beta2, (long double)t)) : 1);
        const long double bound = (1 - beta1) / sqrtl((1 - beta2) * (1 - beta1 * beta1 / beta2));
        moving.m = copysignl(fminl(fabsl(x->m), bound * (sqrtl(moving.vmax) + eps)), x->m);
    }
    reference_move(&moving, config, lr_scale, t);
    x->p = moving.p;
    return moving.vmax;
}

#endif
