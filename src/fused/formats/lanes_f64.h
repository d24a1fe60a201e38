/* What lanes.h is to f32. An f64 tensor has one format, so most arguments go unused. */

struct noise {
    int none;
};

LANEWISE struct noise no_noise(void) {
    const struct noise noise = {0};
    return noise;
}

LANEWISE struct noise noise_at(const struct buffers *at, int64_t i, const struct rule *rule) {
    (void)at, (void)i, (void)rule;
    return no_noise();
}

LANEWISE reals load_as(int dtype, const char *buffer, int64_t i) {
    (void)dtype;
    return load_reals(buffer, i);
}

LANEWISE void store_as(int dtype, char *buffer, int64_t i, reals x) {
    (void)dtype;
    store_reals(buffer, i, x);
}

LANEWISE void store_zeros(int dtype, char *buffer, int64_t i) {
    store_as(dtype, buffer, i, splat(0));
}

LANEWISE reals load_weights(const struct buffers *at, int64_t i, struct layout layout) {
    return load_as(layout.weights, at->of[WEIGHTS], i);
}

LANEWISE void store_weights(const struct buffers *at, int64_t i, struct layout layout, reals x,
                            const struct noise *noise) {
    (void)noise;
    store_as(layout.weights, at->of[WEIGHTS], i, x);
}

LANEWISE reals load_moment(const struct buffers *at, int moment, int64_t i, int format,
                           reals unit) {
    (void)unit;
    return format == OPTIM_FORMAT_NONE ? splat(0) : load_reals(at->of[moment], i);
}

LANEWISE struct values moments_to_store(struct values x, struct values before, struct layout layout,
                                        const struct rule *rule) {
    (void)before, (void)layout, (void)rule;
    return x;
}

LANEWISE void store_moments(const struct buffers *at, int64_t i, bool inside, struct layout layout,
                            const struct values *x, const struct noise *noise, int vectors) {
    (void)noise, (void)vectors;
    UNROLLED
    for (int moment = MOMENT1; moment <= MOMENT2_MAX; moment++)
        if (inside && uses(layout, moment))
            store_reals(at->of[moment], i, value_of(*x, moment));
}
