/* Compact masters and moments. */
#include "support/random.h"
#include "support/routes.h"

enum { MANY = 4096 };

static double values[MANY], others[MANY];

static void randomize_grad(const optim_tensor *tensor, int lowest, int highest, uint64_t *seed) {
    for (int i = 0; i < tensor->count; i++)
        values[i] = random_magnitude(seed, lowest, highest);
    put(tensor, G, values);
}

static double mean_of(const optim_tensor *tensor, enum part part) {
    double sum = 0;
    get(tensor, part, values);
    for (int i = 0; i < tensor->count; i++)
        sum += values[i];
    return sum / (double)tensor->count;
}

TEST(compact, an_old_remainder_leaves_an_overwritten_weight_within_half_a_step) {
    const double written[] = {5, 0, -0.0, -3, (double)INFINITY};
    for (optim_master master = OPTIM_MASTER_SPLIT16; master <= OPTIM_MASTER_SPLIT8; master++) {
        optim_config config = base_config();
        optim_tensor tensor = TENSOR(200, OPTIM_BF16, .master_format = master);
        struct trial trial = begin_trial(PLAN, &config, 1, &tensor, 1);
        uint64_t seed = 2;
        for (int step = 0; step < 3; step++) {
            randomize_grad(&tensor, -3, 3, &seed);
            take_steps(&trial, 1);
        }
        for (int i = 0; i < 200; i++)
            put_at(&tensor, P, i, written[i % LENGTH(written)]);
        config.lr = 0;
        take_steps(&trial, 1);
        for (int i = 0; i < 200; i++)
            EXPECT(at(&tensor, P, i) == written[i % LENGTH(written)]);
        OK(optim_refresh_master(trial.optimizer, 0));
        EXPECT(at(&tensor, W, 0) == 5);
    }
}

TEST(compact, decay_survives_a_one_byte_remainder_and_stochastic_rounding) {
    optim_config config = OPTIM_ADAMW_DEFAULTS;
    optim_tensor tensors[] = {TENSOR(256, OPTIM_BF16, .master_format = OPTIM_MASTER_SPLIT8),
                              TENSOR(1024, OPTIM_BF16, .master_format = OPTIM_MASTER_STOCHASTIC)};
    fill(&tensors[0], G, 0);
    fill(&tensors[1], G, 0);
    struct trial trial = begin_trial(PLAN, &config, 1, tensors, 2);
    take_steps(&trial, 1000);
    ALL_NEAR(&tensors[0], W, 0.99005, 2e-4);
    NEAR(mean_of(&tensors[1], P), 0.99005, 3e-4);
}

/* One step takes each weight to halfway between two bf16 numbers. Sets which ones went up. */
static int round_halves(optim_tensor tensor, uint64_t seed, int64_t steps_before, bool *up) {
    optim_config config = base_config();
    int count = 0;
    config.lr = 1;
    config.weight_decay = 0x1p-9;
    config.decoupled_decay = true;
    config.seed = seed;
    fill(&tensor, P, 1);
    fill(&tensor, G, 0);
    set_steps(&tensor, steps_before);
    step_once(MULTI, config, &tensor, 1);
    get(&tensor, P, values);
    for (int i = 0; i < tensor.count; i++) {
        EXPECT(values[i] == 1 || values[i] == 1 - 0x1p-8);
        count += up[i] = values[i] == 1;
    }
    return count;
}

static int differences(const bool *a, const bool *b, int count) {
    int different = 0;
    for (int i = 0; i < count; i++)
        different += a[i] != b[i];
    return different;
}

TEST(compact, noise_rounds_half_up_and_depends_on_seed_key_step_and_index_alone) {
    static bool first[MANY], other[MANY];
    optim_tensor tensor = TENSOR(MANY, OPTIM_BF16, .master_format = OPTIM_MASTER_STOCHASTIC);
    tensor.name = "a";
    NEAR(round_halves(tensor, 0, 0, first), MANY / 2.0, 130);
    for (int gap = 1; gap <= 64; gap *= 2)
        NEAR(differences(first, first + gap, MANY - gap), MANY / 2.0, 200);
    NEAR(round_halves(tensor, 1, 0, other), MANY / 2.0, 130);
    NEAR(differences(first, other, MANY), MANY / 2.0, 130);
    NEAR(round_halves(tensor, 0, 1, other), MANY / 2.0, 130);
    EXPECT(differences(first, other, MANY) > MANY / 4);

    optim_tensor shard = TENSOR(1000, OPTIM_BF16, .master_format = OPTIM_MASTER_STOCHASTIC);
    shard.name = "a";
    shard.first_element = 777;
    round_halves(shard, 0, 0, other);
    EXPECT(differences(first + 777, other, 1000) == 0);

    tensor.name = "b";
    NEAR(round_halves(tensor, 0, 0, other), MANY / 2.0, 130);
    NEAR(differences(first, other, MANY), MANY / 2.0, 130);
}

TEST(compact, a_first_step_is_exact_and_stores_a_neighbour_of_each_moment) {
    EACH_ROUTE () {
        for (optim_format format = OPTIM_FORMAT_BF16; format <= OPTIM_FORMAT_8BIT; format++) {
            const double step = format == OPTIM_FORMAT_BF16 ? 0x1p-7 : 0x1p-3;
            optim_tensor tensor = TENSOR(MANY - 5, MOMENTS(format));
            fill(&tensor, G, -1);
            step_once(route, base_config(), &tensor, 1);
            ALL_NEAR(&tensor, P, 1.1, 1e-6);
            ALL_NEAR(&tensor, M, -0.1, 0.1 * step);
            ALL_NEAR(&tensor, V, 0.001, 0.001 * step);
            NEAR(mean_of(&tensor, M), -0.1, 0.1 * step / 40);
            NEAR(mean_of(&tensor, V), 0.001, 0.001 * step / 40);
        }
        release_buffers();
    }
}

/* A decay of 0.1% a step is below half a bf16 step, so rounding to nearest would stall it. */
TEST(compact, v_can_fall_and_the_maximum_neither_falls_nor_creeps_up) {
    optim_config configs[] = {base_config(), base_config()};
    optim_tensor tensors[] = {TENSOR(512, MOMENTS(OPTIM_FORMAT_8BIT)),
                              TENSOR(512, MOMENTS(OPTIM_FORMAT_BF16), .group = 1)};
    configs[1].amsgrad = true;
    struct trial trial = begin_trial(PLAN, configs, 2, tensors, 2);
    take_steps(&trial, 1);
    get(&tensors[1], VMAX, others);
    fill(&tensors[0], G, 0);
    fill(&tensors[1], G, 0);
    take_steps(&trial, 1000);
    for (int i = 0; i < 2; i++) {
        const double exact = 0.001 * pow(0.999, 1000);
        NEAR(mean_of(&tensors[i], V), exact, i ? 1e-5 : exact / 200);
        ALL_NEAR(&tensors[i], M, 0, 1e-36);
    }
    get(&tensors[1], VMAX, values);
    for (int i = 0; i < 512; i++)
        EXPECT(values[i] == others[i] && values[i] > 0);
}

TEST(compact, beside_a_far_larger_neighbour_m_is_dropped_but_v_is_never_zero) {
    optim_tensor tensor = TENSOR(32, MOMENTS(OPTIM_FORMAT_8BIT));
    fill(&tensor, G, 1e-12);
    put_at(&tensor, G, 0, 1e6);
    put_at(&tensor, G, 1, 0);
    step_once(MULTI, base_config(), &tensor, 1);
    EXPECT(at(&tensor, M, 1) == 0 && at(&tensor, V, 1) == 0);
    EXPECT(at(&tensor, M, 2) == 0 && at(&tensor, V, 2) > 0 && at(&tensor, V, 2) < 1e9 * 0x1p-30);
    NEAR(at(&tensor, M, 16), 1e-13, 1e-13 / 8);
    NEAR(at(&tensor, V, 16), 1e-27, 1e-27 / 8);
}

static void expect_bounded_steps(double beta2, optim_format format) {
    enum { COUNT = 256 };
    optim_config config = OPTIM_ADAM_DEFAULTS;
    optim_tensor tensor = TENSOR(COUNT, MOMENTS(format));
    struct trial trial = begin_trial(PLAN, &config, 1, &tensor, 1);
    const double bound = 0.1 / sqrt((1 - beta2) * (1 - 0.81 / beta2));
    uint64_t seed = 4;
    config.beta2 = beta2;
    config.eps = 1e-30;
    for (int t = 1; t <= 300; t++) {
        /* Any size; steady; and growing at the rate that reaches the bound. */
        for (int i = 0; i < COUNT; i++)
            values[i] = i < 128 ? random_magnitude(&seed, -40, 19)
                                : 1e-6 * (i < 192 ? 1 : pow(beta2 / 0.9, t % 200));
        put(&tensor, G, values);
        fill(&tensor, P, 0);
        take_steps(&trial, 1);
        ALL_NEAR(&tensor, P, 0,
                 (1 + 1e-6) * config.lr * bound * sqrt(1 - pow(beta2, t)) / (1 - pow(0.9, t)));
    }
    release_buffers();
}

TEST(compact, no_gradient_makes_a_step_longer_than_adams_bound) {
    for (optim_format format = OPTIM_FORMAT_FULL; format <= OPTIM_FORMAT_8BIT; format++) {
        set_scene("format %d", (int)format);
        expect_bounded_steps(0.999, format);
        expect_bounded_steps(0.95, format);
    }
}

TEST(compact, a_nan_stays_one_except_in_an_8_bit_moment) {
    for (optim_format format = OPTIM_FORMAT_BF16; format <= OPTIM_FORMAT_8BIT; format++) {
        optim_tensor tensor = TENSOR(40, OPTIM_BF16, .grad_dtype = OPTIM_F32, MOMENTS(format),
                                     .master_format = (optim_master)(format + 2));
        to_device((uint32_t *)tensor.grad + 3, &(uint32_t){UINT32_MAX}, sizeof(uint32_t));
        step_once(MULTI, base_config(), &tensor, 1);
        EXPECT(isnan(at(&tensor, P, 3)));
        for (enum part part = M; part <= V; part++)
            EXPECT(format == OPTIM_FORMAT_8BIT ? at(&tensor, part, 3) == 0
                                               : isnan(at(&tensor, part, 3)));
        NEAR(at(&tensor, P, 4), 0.9, 0x1p-8);
    }
}

TEST(compact, a_tensor_without_moment1_refuses_a_later_beta1_above_zero) {
    EACH_ROUTE () {
        optim_config config = base_config();
        optim_tensor tensor = TENSOR(37, .moment1_format = OPTIM_FORMAT_NONE);
        struct trial trial = begin_trial(route, &config, 1, &tensor, 1);
        config.beta1 = 0;
        take_steps(&trial, 1);
        config.beta1 = 0.5;
        REFUSED(try_step(&trial), OPTIM_ERROR_INVALID, "beta1 is 0.5, but moment1_format");
    }
}

TEST(compact, a_groups_formats_reach_the_tensors_that_can_take_them) {
    optim_config config = base_config();
    optim_layout layout = {OPTIM_LAYOUT_INIT};
    config.master_format = OPTIM_MASTER_SPLIT8;
    config.moment1_format = config.moment2_format = OPTIM_FORMAT_8BIT;
    optim_optimizer *optimizer = test_optimizer(config);
    optim_tensor large = without_state(TENSOR(OPTIM_COMPACT_ELEMENTS + 1, OPTIM_BF16));
    optim_tensor small = TENSOR(OPTIM_COMPACT_ELEMENTS - 1, OPTIM_F16);
    large.master_format = small.master_format = OPTIM_MASTER_DEFAULT;
    add_owned(optimizer, large);
    const optim_memory memory = memory_of(optimizer);
    OK(optim_get_layout(&config, &large, &layout));
    EXPECT(memory.moment1 == 4097 + 257 && memory.moment2 == 4097 + 257 && memory.master == 4097);
    EXPECT(layout.moment1_bytes == memory.moment1 && layout.moment2_bytes == memory.moment2);
    EXPECT(layout.master_bytes == memory.master && layout.moment2_max_bytes == 0);

    optim_tensor got = described(optimizer, add_owned(optimizer, small));
    EXPECT(got.moment1_format == OPTIM_FORMAT_FULL && got.master_format == OPTIM_MASTER_F32);
    got = described(optimizer, add_owned(optimizer, TENSOR(MANY, OPTIM_F64)));
    EXPECT(got.moment2_format == OPTIM_FORMAT_FULL && got.master_format == OPTIM_MASTER_NONE);
    got =
        described(optimizer, add_owned(optimizer, TENSOR(3, .moment2_format = OPTIM_FORMAT_BF16)));
    EXPECT(got.moment1_format == OPTIM_FORMAT_FULL && got.moment2_format == OPTIM_FORMAT_BF16);

    config.amsgrad = true;
    OK(optim_get_layout(&config, &large, &layout));
    EXPECT(layout.moment2_format == OPTIM_FORMAT_8BIT_AMSGRAD && layout.moment2_max_bytes == 4097);
    config = base_config();
    OK(optim_get_layout(&config, &large, &layout));
    EXPECT(layout.master_format == OPTIM_MASTER_SPLIT16 && layout.moment1_bytes == 16388);
    REFUSED(optim_set_config(optimizer, 0, &config), OPTIM_ERROR_UNSUPPORTED, "cannot be changed");
}

TEST(compact, state_goes_in_and_out_as_f32_in_pieces_of_any_length) {
    enum { COUNT = MANY - 3, PIECE = 1001 };
    static float written[COUNT], read[COUNT];
    uint64_t seed = 8;
    for (optim_format format = OPTIM_FORMAT_BF16; format <= OPTIM_FORMAT_8BIT; format++) {
        optim_optimizer *optimizer = test_optimizer(base_config());
        const optim_master master =
            format == OPTIM_FORMAT_BF16 ? OPTIM_MASTER_SPLIT16 : OPTIM_MASTER_SPLIT8;
        add_owned(optimizer, TENSOR(COUNT, OPTIM_BF16, .master_format = master, MOMENTS(format)));
        const optim_tensor owned = described(optimizer, 0);
        for (enum part part = M; part <= W; part++) {
            if (part == VMAX)
                continue;
            const optim_state state = (optim_state)(part - M);
            const double half_step = part == W ? 0x1p-16 * (format == OPTIM_FORMAT_8BIT)
                                     : format == OPTIM_FORMAT_BF16 ? 0x1p-8
                                                                   : 0x1p-4;
            for (int i = 0; i < COUNT; i++)
                written[i] = (float)random_magnitude(&seed, -9, 3);
            for (int i = 0; part == V && i < COUNT; i++)
                written[i] *= written[i];
            for (int first = 0; first < COUNT; first += PIECE)
                OK(optim_write_state(optimizer, 0, state, first,
                                     COUNT - first < PIECE ? COUNT - first : PIECE,
                                     written + first));
            OK(optim_read_state(optimizer, 0, state, 0, 5, read));
            OK(optim_read_state(optimizer, 0, state, 5, COUNT - 5, read + 5));
            get(&owned, part, values);
            for (int i = 0; i < COUNT; i++) {
                NEAR(read[i], (double)written[i], half_step * fabs((double)written[i]));
                NEAR(read[i], values[i], 0);
            }
            const uint64_t before = digest(&owned, 1);
            OK(optim_write_state(optimizer, 0, state, 0, COUNT, read));
            EXPECT(digest(&owned, 1) == before);
        }
    }
}

#define REFUSED_TENSOR(change, status, words)                                                      \
    (tensor = good, (change),                                                                      \
     REFUSED(optim_adam_dense(context, &config, &tensor), (status), (words)))

TEST(compact, what_a_format_cannot_serve_is_refused) {
    optim_config config = base_config();
    optim_context *context = test_context();
    optim_tensor good = TENSOR(48, MOMENTS(OPTIM_FORMAT_8BIT)), tensor;
    REFUSED_TENSOR(tensor.first_element = 8, OPTIM_ERROR_UNSUPPORTED, "first_element is 8");
    REFUSED_TENSOR(tensor.first_element = -16, OPTIM_ERROR_INVALID, "first_element is -16");
    REFUSED_TENSOR(tensor.moment1_format = (optim_format)8, OPTIM_ERROR_INVALID,
                   "moment1_format is 8");
    REFUSED_TENSOR(tensor.moment2 = (char *)good.moment1 + 50, OPTIM_ERROR_OVERLAP,
                   "moment2 overlaps moment1");
}

TEST(compact, a_table_whose_rows_would_cut_blocks_keeps_full_moments_in_an_8_bit_group) {
    optim_config config = base_config();
    config.moment1_format = config.moment2_format = OPTIM_FORMAT_8BIT;
    optim_optimizer *optimizer = test_optimizer(config);
    for (int64_t width = 1; width <= 16; width *= 4) {
        const optim_tensor now = described(
            optimizer, add_owned(optimizer, TENSOR(OPTIM_COMPACT_ELEMENTS, .row_width = width,
                                                   .sparsity = OPTIM_SPARSE)));
        const optim_format wanted = width == 16 ? OPTIM_FORMAT_8BIT : OPTIM_FORMAT_FULL;
        EXPECT(now.moment1_format == wanted && now.moment2_format == wanted);
    }
}
