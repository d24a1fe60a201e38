/* What fused/formats.h is to f32. An f64 tensor has one format, so most arguments go unused. */

struct noise {
    int none;
};

struct levels {
    words both, sign;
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

LANEWISE reals load_moment(const struct buffers *at, int moment, int64_t i, struct layout layout) {
    return uses(layout, moment) ? load_reals(at->of[moment], i) : splat(0);
}

LANEWISE reals moment1_to_store(struct values x, struct layout layout) {
    (void)layout;
    return x.m;
}

LANEWISE void store_moment(const struct buffers *at, int moment, int64_t i, struct layout layout,
                           reals x, const struct noise *noise, struct levels *levels) {
    (void)noise, (void)levels;
    if (uses(layout, moment))
        store_reals(at->of[moment], i, x);
}
