#include "support/scenario.h"

#include "support/numbers.h"
#include "support/random.h"

enum { GROUPS = 6, TENSORS = 20, STEPS = 3, LONGEST = 20011 };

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
    config.seed = random_bits(seed);
    return config;
}

static double extreme_value(uint64_t *seed, optim_dtype dtype) {
    static const double special[] = {0.0, -0.0, (double)INFINITY, -(double)INFINITY, (double)NAN};
    const int lowest = lowest_exponent(dtype);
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
    for (int64_t i = 0; i < part_count(tensor, part); i++) {
        values[i] = kind == EXTREME ? extreme_value(seed, part_dtype(tensor, part))
                                    : random_magnitude(seed, -14, 2);
        if (part == V || part == VMAX)
            values[i] = fabs(values[i]);
    }
    if (part_of(tensor, part) && !is_compact(tensor, part))
        put(tensor, part, values);
}

static void new_gradient(struct scenario *scenario, optim_tensor *tensor, double *values) {
    uint64_t *seed = &scenario->seed;
    if (tensor->sparsity) {
        const int count = random_below(seed, (int)(LONGEST / 2 / tensor->row_width));
        int64_t *indices = make_scratch((size_t)count * sizeof *indices);
        for (int i = 0; i < count; i++) /* the low rows are repeated, and the high ones rare */
            indices[i] = random_below(
                seed, 1 + random_below(seed, (int)(tensor->count / tensor->row_width)));
        give_rows(tensor, (optim_index_type)random_below(seed, 2), indices, count, values);
    }
    randomize(tensor, G, scenario->values, seed, values);
}

static void choose_formats(struct spec *spec, const optim_config *config, uint64_t *seed) {
    const int masters = spec->dtype == OPTIM_BF16 ? OPTIM_MASTER_F32_STOCHASTIC : OPTIM_MASTER_F32;
    static const optim_format formats[] = {OPTIM_FORMAT_FULL, OPTIM_FORMAT_BF16, OPTIM_FORMAT_8BIT,
                                           OPTIM_FORMAT_4BIT};
    const int count = spec->row_width % OPTIM_BLOCK_ELEMENTS ? 2 : LENGTH(formats);
    if (width_of(spec->dtype) == 2)
        spec->master_format = (optim_master)(1 + random_below(seed, masters));
    if (spec->dtype != OPTIM_F64) {
        spec->moment1_format = formats[random_below(seed, count)];
        spec->moment2_format =
            random_below(seed, 3) ? spec->moment1_format : formats[random_below(seed, count)];
    }
    name_formats_under(config, spec);
    if (config->beta1 == 0 && random_below(seed, 2))
        spec->moment1_format = OPTIM_FORMAT_NONE;
}

static optim_tensor random_tensor(struct scenario *scenario, const optim_config *configs, int index,
                                  double *values) {
    static const optim_dtype narrow[] = {OPTIM_F32, OPTIM_F16, OPTIM_BF16};
    static const int64_t widths[] = {1, 3, 16, 48, 50, 1104};
    uint64_t *seed = &scenario->seed;
    struct spec spec = {.count = index % 4 == 1 ? LONGEST - random_below(seed, 9000)
                                                : random_below(seed, 300)};
    spec.dtype = (optim_dtype)(OPTIM_F32 + random_below(seed, 4));
    if (spec.dtype != OPTIM_F64 && random_below(seed, 3) == 0)
        spec.grad_dtype = narrow[random_below(seed, LENGTH(narrow))];
    spec.group = random_below(seed, GROUPS);
    if (index >= TENSORS - OPTIM_SPARSE_LAZY_PER_ROW) {
        spec.sparsity = (optim_sparsity)(TENSORS - index);
        spec.row_width = widths[random_below(seed, LENGTH(widths))];
        spec.count =
            spec.row_width * (spec.sparsity == OPTIM_SPARSE ? LONGEST / spec.row_width : 17);
    }
    spec.ema = configs[spec.group].ema_decay > 0;
    choose_formats(&spec, &configs[spec.group], seed);
    for (enum part part = P; scenario->alignment_seed && part < ALL_PARTS; part++)
        spec.offsets[part] = random_below(&scenario->alignment_seed, 16);

    optim_tensor tensor = make_tensor(spec);
    for (enum part part = P; part < ALL_PARTS; part++)
        randomize(&tensor, part, scenario->values, seed, values);
    if (spec.ema && spec.sparsity >= OPTIM_SPARSE_LAZY)
        give_stamps(&tensor);
    tensor.noise_key = random_bits(seed);
    set_steps(&tensor, random_below(seed, 2) ? 0 : random_below(seed, 100000));
    return tensor;
}

static uint64_t bits_of(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? UINT64_MAX : bits;
}

uint64_t run_scenario(struct scenario scenario) {
    static const double half = 0.5;
    optim_config configs[GROUPS];
    optim_tensor tensors[TENSORS];
    double *values = make_scratch(LONGEST * sizeof *values);
    for (int group = 0; group < GROUPS; group++) {
        configs[group] = random_config(&scenario.seed);
        configs[group].ema_decay = group % 2 ? 0.9 : 0;
        configs[group].cautious_decay = configs[group].decoupled_decay && group < GROUPS / 2;
    }
    if (scenario.fused) {
        configs[0].max_tensor_norm = configs[1].max_tensor_norm = 0.01;
        configs[1].max_norm_ratio = configs[2].max_norm_ratio = 1.01;
        configs[1].norm_decay = configs[2].norm_decay = 0.25;
        configs[2].offload = configs[3].offload = true;
    }
    for (int i = 0; i < TENSORS; i++) {
        tensors[i] = random_tensor(&scenario, configs, i, values);
        tensors[i].norm_average = make_buffer(sizeof(double[2]), 0);
        tensors[i].lr_scale = i % 3 ? NULL : &half;
    }
    /* A NaN would make a clip of NaN, and hide everything else. */
    const optim_step_options fused = {
        OPTIM_STEP_OPTIONS_INIT, .loss_scale = make_copy(&(float){3}, sizeof(float)),
        .max_grad_norm = scenario.values == EXTREME ? (double)INFINITY : 5, .zero_grad = true};

    struct trial trial = begin_trial(scenario.route, configs, GROUPS, tensors, TENSORS);
    trial.context = make_context(scenario.options);
    destroy_with_buffers(NULL, trial.context);
    trial.options = scenario.fused ? &fused : NULL;
    uint64_t result = 0;
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < TENSORS; i++)
            new_gradient(&scenario, &tensors[i], values);
        take_steps(&trial, 1);
        result = result * 31 + digest(tensors, TENSORS);
        if (scenario.fused)
            result = result * 31 + bits_of(trial.report.grad_norm);
    }
    release_buffers();
    return result;
}
