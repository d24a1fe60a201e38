/* Adam, AdamW and AMSGrad, for every backend and format.
 *
 * Included once for each precision, after fused/arithmetic.h, so it has no guard. */

/* `struct coefficients`, with each value in every lane. */
struct rule {
    reals grad_factor, grad_shift, coupled_decay, weight_keep;
    reals one_minus_beta1, beta2, one_minus_beta2, eps, step_size, lowest_direction,
        highest_direction, quiet_share;
    words weight_drift, moment1_drift, moment2_drift, moment2_drop;
    uint32_t noise_offset;
    bool shifts_grad, couples_decay, is_cautious, forgets_moment1, zeroes_grad, paces_moment2;
};

struct values {
    reals p, g, m, v, vmax, direction;
};

/* A loop may take these in passes of their own, so that none waits for the divider. */
enum stages { UPDATE_MOMENTS = 1, FIND_DIRECTION = 2, UPDATE_PARAMETERS = 4, ALL_STAGES = 7 };

/* The two halves of FIND_DIRECTION. */

LANEWISE reals root_in(struct values x, struct layout layout) {
    return root_of(layout.amsgrad ? x.vmax : x.v);
}

LANEWISE reals direction_from(reals m, reals root, const struct rule *r) {
    return divide(m, add(root, r->eps));
}

LANEWISE struct values adam(struct values x, const struct rule *r, struct layout layout,
                            int stages) {
    if (stages & UPDATE_MOMENTS) {
        reals g = mul(r->grad_factor, x.g);
        if (r->shifts_grad)
            g = mul(r->grad_shift, g);
        if (r->couples_decay)
            g = add(g, mul(r->coupled_decay, x.p));

        x.m = r->forgets_moment1 ? g : add(x.m, mul(r->one_minus_beta1, sub(g, x.m)));
        x.v = add(mul(r->beta2, x.v), weighted_square(r->one_minus_beta2, g));
        /* A coarse maximum can be below v. Dividing by the larger would shorten just the steps with
         * large gradients, which is Adam's fault. So v counts only if it is past any such gap. */
        if (layout.amsgrad && layout.moment2 == OPTIM_FORMAT_8BIT_AMSGRAD)
            x.vmax = choose(x.v <= mul(splat((real)4 / 3), flushed(x.vmax)), x.vmax, x.v);
        else if (layout.amsgrad)
            x.vmax = maximum(x.vmax, x.v);
    }
    if (stages & FIND_DIRECTION)
        x.direction = direction_from(x.m, root_in(x, layout), r);
    if (stages & UPDATE_PARAMETERS) {
        const reals direction =
            has_compact_moments(layout)
                ? clamped(x.direction, r->lowest_direction, r->highest_direction)
                : x.direction;
        reals decayed = mul(r->weight_keep, x.p);
        if (r->is_cautious)
            decayed = choose(mul(direction, x.p) < splat(0), x.p, decayed);
        x.p = sub(decayed, mul(r->step_size, direction));
    }
    return x;
}

LANEWISE reals value_of(struct values x, int moment) {
    return moment == MOMENT1 ? x.m : moment == MOMENT2 ? x.v : x.vmax;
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
    r.quiet_share = splat((real)c->pace.quiet_share);
    r.moment2_drop = splat_word(c->pace.drop);
    r.paces_moment2 = c->pace.quiet_share != 0;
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
