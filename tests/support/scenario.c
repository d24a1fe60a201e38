#include "support/scenario.h"

#include "support/random.h"

enum { GROUPS = 6, TENSORS = 12, STEPS = 3, LONGEST = 20011 };

optim_config random_config(uint64_t *seed) {
    static const double beta1s[] = {0, 0.5, 0.9, 0.99};
    static const double beta2s[] = {0, 0.9, 0.95, 0.999};
    static const double decays[] = {0, 0.01, 0.3};
    optim_config config = OPTIM_ADAM_DEFAULTS;
    config.lr = fabs(random_magnitude(seed, -12, -4));
    config.beta1 = beta1s[random_below(seed, LENGTH(beta1s))];
    config.beta2 = beta2s[random_below(seed, LENGTH(beta2s))];
    config.eps = fabs(random_magnitude(seed, -30, -10));
    config.weight_decay = decays[random_below(seed, LENGTH(decays))];
    config.decoupled_decay = random_below(seed, 2);
    config.amsgrad = random_below(seed, 2);
    config.maximize = random_below(seed, 2);
    config.eps_before_correction = random_below(seed, 2);
    config.no_bias_correction = random_below(seed, 4) == 0;
    return config;
}

static double extreme_value(uint64_t *seed, bool f64) {
    static const double special[] = {0.0, -0.0, (double)INFINITY, -(double)INFINITY, (double)NAN};
    const int lowest = f64 ? -1022 : -126;
    switch (random_below(seed, 8)) {
    case 0:
        return special[random_below(seed, random_below(seed, 8) ? 2 : LENGTH(special))];
    case 1:
    case 2:
    case 3:
        return random_magnitude(seed, lowest - 6, lowest + 8);
    case 4:
    case 5: /* so that the square is about the smallest normal */
        return random_magnitude(seed, lowest / 2 - 4, lowest / 2 + 8);
    default:
        return random_magnitude(seed, lowest, -lowest);
    }
}

static void randomize(const optim_tensor *tensor, enum part part, enum values kind, uint64_t *seed,
                      double *values) {
    for (int64_t i = 0; i < tensor->count; i++) {
        values[i] = kind == EXTREME ? extreme_value(seed, tensor->dtype == OPTIM_F64)
                                    : random_magnitude(seed, -14, 2);
        if (part == V || part == VMAX)
            values[i] = fabs(values[i]);
    }
    put(tensor, part, values);
}

static optim_tensor random_tensor(struct scenario *scenario, int index, double *values) {
    uint64_t *seed = &scenario->seed;
    struct spec spec = {.count = index % 4 == 1 ? LONGEST - random_below(seed, 9000)
                                                : random_below(seed, 300)};
    spec.dtype = random_below(seed, 3) ? OPTIM_F32 : OPTIM_F64;
    spec.group = random_below(seed, GROUPS);
    for (enum part part = P; scenario->alignment_seed && part < PARTS; part++)
        spec.offsets[part] = random_below(&scenario->alignment_seed, 16);

    optim_tensor tensor = make_tensor(spec);
    for (enum part part = P; part < PARTS; part++)
        randomize(&tensor, part, scenario->values, seed, values);
    set_steps(&tensor, random_below(seed, 2) ? 0 : random_below(seed, 100000));
    return tensor;
}

uint64_t run_scenario(struct scenario scenario) {
    static const double half = 0.5;
    optim_config configs[GROUPS];
    optim_tensor tensors[TENSORS];
    double *values = make_scratch(LONGEST * sizeof *values);
    for (int group = 0; group < GROUPS; group++)
        configs[group] = random_config(&scenario.seed);
    for (int i = 0; i < TENSORS; i++) {
        tensors[i] = random_tensor(&scenario, i, values);
        tensors[i].lr_scale = i % 3 ? NULL : &half;
    }

    struct trial trial = begin_trial(scenario.route, configs, GROUPS, tensors, TENSORS);
    trial.context = make_context(scenario.options);
    uint64_t result = 0;
    for (int step = 0; step < STEPS; step++) {
        take_steps(&trial, 1);
        result = result * 31 + digest(tensors, TENSORS);
        for (int i = 0; i < TENSORS; i++)
            randomize(&tensors[i], G, scenario.values, &scenario.seed, values);
    }
    end_trial(&trial);
    release_buffers();
    return result;
}
