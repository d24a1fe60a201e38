/* Adam, AdamW and AMSGrad, for every backend and format.
 *
 * Included once for each precision, after fused/arithmetic.h, so it has no guard. */

/* `struct coefficients`, with each value in every lane. */
struct rule {
    reals grad_factor, grad_shift, coupled_decay, weight_keep;
    reals one_minus_beta1, beta2, one_minus_beta2, eps, step_size, lowest_direction,
        highest_direction;
    words weight_drift, moment1_drift, moment2_drift;
    uint32_t noise_offset;
    bool shifts_grad, couples_decay, is_cautious, forgets_moment1, zeroes_grad;
};

struct values {
    reals p, g, m, v, vmax;
};

LANEWISE struct values update_moments(struct values x, const struct rule *r, bool amsgrad) {
    reals g = mul(r->grad_factor, x.g);
    if (r->shifts_grad)
        g = mul(r->grad_shift, g);
    if (r->couples_decay)
        g = add(g, mul(r->coupled_decay, x.p));

    x.m = r->forgets_moment1 ? g : add(x.m, mul(r->one_minus_beta1, sub(g, x.m)));
    x.v = add(mul(r->beta2, x.v), weighted_square(r->one_minus_beta2, g));
    if (amsgrad)
        x.vmax = maximum(x.vmax, x.v);
    return x;
}

LANEWISE reals direction_of(struct values x, const struct rule *r, bool amsgrad) {
    return divide(x.m, add(root_of(amsgrad ? x.vmax : x.v), r->eps));
}

LANEWISE reals update_parameters(reals p, reals direction, const struct rule *r, bool bounded) {
    if (bounded)
        direction = clamped(direction, r->lowest_direction, r->highest_direction);
    reals decayed = mul(r->weight_keep, p);
    if (r->is_cautious)
        decayed = choose(mul(direction, p) < splat(0), p, decayed);
    return sub(decayed, mul(r->step_size, direction));
}

LANEWISE struct values adam(struct values x, const struct rule *r, bool amsgrad, bool bounded) {
    x = update_moments(x, r, amsgrad);
    x.p = update_parameters(x.p, direction_of(x, r, amsgrad), r, bounded);
    return x;
}

LANEWISE struct rule rule_from(const struct coefficients *c) {
    struct rule r;
    r.grad_factor = splat((real)c->grad_factor);
    r.grad_shift = splat((real)c->grad_shift);
    r.coupled_decay = splat((real)c->coupled_decay);
    r.weight_keep = splat((real)c->weight_keep);
    r.one_minus_beta1 = splat((real)c->one_minus_beta1);
    r.beta2 = splat((real)c->beta2);
    r.one_minus_beta2 = splat((real)c->one_minus_beta2);
    r.eps = splat((real)c->eps);
    r.step_size = splat((real)c->step_size);
    r.lowest_direction = splat((real)-c->longest_direction);
    r.highest_direction = splat((real)c->longest_direction);
    r.noise_offset = c->noise_offset;
    r.weight_drift = splat_word(c->noise_step * WEIGHT_INCREMENT);
    r.moment1_drift = splat_word(c->noise_step * MOMENT1_INCREMENT);
    r.moment2_drift = splat_word(c->noise_step * MOMENT2_INCREMENT);
    r.shifts_grad = c->shifts_grad;
    r.couples_decay = c->couples_decay;
    r.is_cautious = c->is_cautious;
    r.forgets_moment1 = c->forgets_moment1;
    r.zeroes_grad = c->zeroes_grad;
    return r;
}
