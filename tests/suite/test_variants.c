/* Each variant's own loop or kernel gives the bits of the CPU's portable loop. */
#include "fused/variants.h"
#include "support/isas.h"
#include "support/random.h"
#include "support/scenario.h"

static struct layout layout_of_variant(int variant) {
#define AS_LAYOUT(name, ...) layout_from(__VA_ARGS__),
    const struct layout layouts[] = {EACH_GPU_VARIANT(AS_LAYOUT)};
    return layouts[variant];
}

static struct layout chosen_layout(optim_dtype dtype, const optim_config *config) {
    const optim_tensor tensor = {OPTIM_TENSOR_INIT, .count = 4096, .dtype = dtype};
    optim_layout chosen = {OPTIM_LAYOUT_INIT};
    OK(optim_get_layout(config, &tensor, &chosen));
    return layout_from((int)dtype, (int)dtype, (int)chosen.master_format,
                       (int)chosen.moment1_format, (int)chosen.moment2_format, config->amsgrad);
}

/* Four bits have variants only for f32, and for bf16 with a split master or with noise alone. */
TEST(variants, the_layouts_that_the_drop_ins_keywords_reach_are_variants) {
    static const optim_format moments[][2] = {{OPTIM_FORMAT_FULL, OPTIM_FORMAT_FULL},
                                              {OPTIM_FORMAT_BF16, OPTIM_FORMAT_BF16},
                                              {OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT},
                                              {OPTIM_FORMAT_4BIT, OPTIM_FORMAT_8BIT},
                                              {OPTIM_FORMAT_4BIT, OPTIM_FORMAT_4BIT}};
    for (int choice = 0; choice < 3 * 7 * 2 * 2 * LENGTH(moments); choice++) {
        const optim_dtype dtype = (optim_dtype[]){OPTIM_F32, OPTIM_F16, OPTIM_BF16}[choice % 3];
        optim_config config = base_config();
        config.master_format = (optim_master)(choice / 3 % 7);
        config.amsgrad = choice / 21 % 2;
        config.beta1 = choice / 42 % 2 ? 0.99 : 0.9;
        config.moment1_format = moments[choice / 84][0];
        config.moment2_format = moments[choice / 84][1];
        const struct layout layout = chosen_layout(dtype, &config);
        const bool has_usual_weights = dtype == OPTIM_F32 || has_split_master(layout) ||
                                       layout.master == OPTIM_MASTER_STOCHASTIC;
        const int variant = variant_of(layout);
        set_scene("choice %d", choice);
        if (has_usual_weights || !has_moment_in(layout, 1 << OPTIM_FORMAT_4BIT))
            EXPECT(variant != GENERAL_VARIANT && same_layout(layout_of_variant(variant), layout));
    }
}

/* The exponents of the weights and gradients. Each range meets another edge of the arithmetic. */
static const struct exponents {
    int lowest, highest;
} ranges[] = {{-14, 2}, {-40, 2}, {-132, -118}, {-66, -56}, {-132, 30}, {20, 70}, {-132, 127}};

static void draw(const optim_tensor *tensor, enum part part, struct exponents range,
                 uint64_t *seed) {
    double *values = make_scratch((size_t)tensor->count * sizeof *values);
    for (int64_t i = 0; i < tensor->count; i++)
        values[i] =
            random_magnitude(seed, i % 64 < 32 ? range.lowest : range.highest - 6, range.highest) *
            (i % 7 != 0); /* with zeros of both signs */
    put(tensor, part, values);
}

/* A few bytes of any value, late in the buffer. */
static void damage(const optim_tensor *tensor, enum part part, uint64_t *seed) {
    char *bytes = part_of(tensor, part);
    const int count = (int)part_bytes(tensor, part);
    for (int stray = 0; bytes && stray < 12; stray++)
        to_device(&bytes[count - 1 - random_below(seed, count / 2)],
                  &(unsigned char){(unsigned char)(stray % 2 ? 0xff : random_bits(seed))}, 1);
}

/* Steps a copy on the host, and leaves the result in `result`. */
static void step_portably(const optim_tensor *tensor, const optim_config *config,
                          const optim_step_options *options, const optim_tensor *result) {
    optim_context *context = make_context(
        (optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT, .isa = OPTIM_ISA_PORTABLE});
    optim_tensor copy = *tensor;
    copy.step = &(int64_t){steps_of(tensor)};
    double factors[] = {factor_of(tensor, M), factor_of(tensor, V)};
    copy.factors = tensor->factors ? factors : NULL;
    for (enum part part = P; part < ALL_PARTS; part++) {
        if (!part_of(tensor, part))
            continue;
        set_part(&copy, part, make_scratch(part_bytes(tensor, part)));
        to_host(part_of(&copy, part), part_of(tensor, part), part_bytes(tensor, part));
    }
    OK(optim_adam_fused(context, config, 1, &copy, 1, options, NULL));
    optim_context_destroy(context);
    if (result->factors)
        to_device(result->factors, factors, sizeof factors);
    for (enum part part = P; part < ALL_PARTS; part++)
        if (part_of(tensor, part))
            to_device(part_of(result, part), part_of(&copy, part), part_bytes(tensor, part));
}

static void expect_same_values(const optim_tensor *tensor, const optim_tensor *wanted) {
    double *ours = make_scratch(2 * (size_t)tensor->count * sizeof *ours);
    double *theirs = ours + tensor->count;
    for (enum part part = P; part < ALL_PARTS; part++) {
        if (!part_of(tensor, part))
            continue;
        get(tensor, part, ours);
        get(wanted, part, theirs);
        for (int i = 0; i < tensor->count; i++)
            if (!same_bytes(&ours[i], &theirs[i], sizeof *ours) &&
                !(isnan(ours[i]) && isnan(theirs[i])))
                fail_at(__FILE__, __LINE__, "element %d of part %d is %a, not %a", i, (int)part,
                        ours[i], theirs[i]);
    }
}

static void compare(optim_context *context, struct layout layout, struct exponents range,
                    uint64_t seed) {
    optim_config config = random_config(&seed);
    config.amsgrad = layout.amsgrad;
    if (layout.moment1 == OPTIM_FORMAT_4BIT) /* a slower m would be widened */
        config.beta1 = fmin(config.beta1, OPTIM_SLOW_BETA1);
    config.cautious_decay = config.decoupled_decay && random_below(&seed, 2);
    config.ema_decay = random_below(&seed, 3) ? 0 : 0.25;
    if (random_below(&seed, 8) == 0)
        config.eps = random_below(&seed, 2) ? 0 : fabs(random_magnitude(&seed, -130, 127));
    const struct spec spec = {100 + random_below(&seed, 2000),  layout.weights,
                              .grad_dtype = layout.grad,        .master_format = layout.master,
                              .moment1_format = layout.moment1, .moment2_format = layout.moment2,
                              .ema = config.ema_decay > 0};
    const optim_tensor tensor = make_tensor(spec), wanted = make_tensor(spec);
    const optim_step_options options = OPTIONS(.zero_grad = random_below(&seed, 2));
    draw(&tensor, P, range, &seed);
    for (int step = 0; step < 4; step++) {
        draw(&tensor, G, range, &seed);
        if (step >= 2)
            damage(&tensor, (enum part)random_below(&seed, ALL_PARTS), &seed);
        step_portably(&tensor, &config, &options, &wanted);
        OK(optim_adam_fused(context, &config, 1, &tensor, 1, &options, NULL));
        expect_same_values(&tensor, &wanted);
    }
    release_buffers();
}

static void compare_all(optim_context_options options, int rounds) {
    optim_context *context = make_context(options);
    for (int round = 0; round < rounds * VARIANT_COUNT; round++) {
        set_scene("%s, round %d", optim_isa_name(options.isa), round);
        compare(context, layout_of_variant(round % VARIANT_COUNT),
                ranges[round / VARIANT_COUNT % LENGTH(ranges)], (uint64_t)round);
    }
    optim_context_destroy(context);
}

TEST(variants, each_matches_the_portable_loop_even_on_extreme_values_and_damaged_state) {
    compare_all(device_options(), LENGTH(ranges));
}

static void compare_variants_of(optim_isa isa) {
    compare_all((optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT, .isa = isa},
                3 * LENGTH(ranges));
}

TEST_VECTOR_ISAS(isa_variants, match_the_portable_loop, compare_variants_of)

/* Each variant's weights and v, with any gradient and m. */
static void compare_mixes(optim_context_options options, int rounds) {
    optim_context *context = make_context(options);
    uint64_t seed = 1;
    for (int round = 0; round < rounds; round++) {
        struct layout layout = layout_of_variant(round % VARIANT_COUNT);
        layout.grad = (uint8_t[]){OPTIM_F32, OPTIM_F16, OPTIM_BF16}[random_below(&seed, 3)];
        layout.moment1 = (uint8_t)(OPTIM_FORMAT_FULL + random_below(&seed, 3));
        set_scene("%s, round %d", optim_isa_name(options.isa), round);
        compare(context, layout, ranges[random_below(&seed, LENGTH(ranges))], (uint64_t)round);
    }
    optim_context_destroy(context);
}

TEST(variants, other_mixes_match_the_portable_loop_too) {
    compare_mixes(device_options(), VARIANT_COUNT);
}

static void compare_mixes_of(optim_isa isa) {
    compare_mixes((optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT, .isa = isa},
                  20 * VARIANT_COUNT);
}

TEST_VECTOR_ISAS(isa_variants, other_mixes_match_the_portable_loop, compare_mixes_of)

/* Only damaged state has a v below zero. */
TEST(variants, a_second_moment_of_minus_zero_is_stored_as_the_portable_loop_stores_it) {
    optim_context *context = test_context();
    optim_config config = base_config();
    config.beta2 = 0.75;
    for (optim_format format = OPTIM_FORMAT_BF16; format <= OPTIM_FORMAT_8BIT; format++) {
        const struct spec spec = {64, MOMENTS(format), .sparsity = OPTIM_SPARSE_LAZY,
                                  .row_width = 64}; /* so, no factors */
        optim_tensor tensor = make_tensor(spec), wanted = make_tensor(spec);
        tensor.grad = make_buffer(part_bytes(&tensor, G), 0);
        wanted.grad = make_buffer(part_bytes(&wanted, G), 0);
        fill(&tensor, G, 0x1p-62);
        if (format == OPTIM_FORMAT_BF16) {
            fill(&tensor, V, -0x1.8p-126);
        } else { /* the same value, as a code that carries into the sign */
            to_device(tensor.moment2, &(uint8_t){20}, 1);
            to_device((char *)tensor.moment2 + tensor.count, &(uint8_t){255}, 1);
        }
        step_portably(&tensor, &config, NULL, &wanted);
        OK(optim_adam_dense(context, &config, &tensor));
        expect_same_values(&tensor, &wanted);
    }
}
