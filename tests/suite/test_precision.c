/* 16-bit weights and gradients, and master weights. */
#include "support/numbers.h"
#include "support/random.h"
#include "support/routes.h"

static const optim_dtype narrow[] = {OPTIM_F16, OPTIM_BF16};

static void expect_same(double value, double wanted) {
    EXPECT(value == wanted || (isnan(value) && isnan(wanted)));
}

static double master_at(optim_optimizer *optimizer, int64_t index) {
    float value = 0;
    OK(optim_read_state(optimizer, 0, OPTIM_MASTER, index, 1, &value));
    return (double)value;
}

TEST(precision, eps_does_not_underflow_for_f16_weights) {
    EACH_ROUTE () {
        optim_tensor tensor = TENSOR(2, OPTIM_F16);
        put(&tensor, G, (double[]){0, 1e-4});
        step_once(route, base_config(), &tensor, 1);
        NEAR(at(&tensor, P, 0), 1, 0);
        NEAR(at(&tensor, P, 1), 0.9, 5e-4);
    }
}

TEST(precision, an_exact_master_follows_the_f32_run_bit_for_bit) {
    enum { COUNT = 333 };
    const struct spec specs[] = {{COUNT, OPTIM_F16, .master_format = OPTIM_MASTER_F32},
                                 {COUNT, OPTIM_BF16, .master_format = OPTIM_MASTER_F32},
                                 {COUNT, OPTIM_BF16, .master_format = OPTIM_MASTER_SPLIT16}};
    const double edges[] = {0, -0.0, 3.38e38, -(double)INFINITY, (double)NAN, 0x1p-126, -1e-3};
    optim_config config = OPTIM_ADAMW_DEFAULTS;
    double values[COUNT], masters[COUNT], shown[COUNT];
    uint64_t seed = 3;
    config.amsgrad = true;
    for (const struct spec *spec = specs; spec < specs + LENGTH(specs); spec++) {
        optim_tensor tensors[] = {make_tensor(*spec), TENSOR(COUNT, .grad_dtype = spec->dtype)};
        struct trial trial = begin_trial(PLAN, &config, 1, tensors, 2);
        tensors[1].grad = tensors[0].grad;
        for (int i = 0; i < 2 * LENGTH(edges); i++)
            put_at(&tensors[i % 2], P, i / 2, rounded_to(spec->dtype, edges[i / 2]));
        for (int step = 0; step < 40; step++) {
            for (int i = 0; i < COUNT; i++)
                values[i] = random_magnitude(&seed, -20, 4);
            put(&tensors[0], G, values);
            take_steps(&trial, 1);
        }
        get(&tensors[1], P, values);
        get(&tensors[0], W, masters);
        get(&tensors[0], P, shown);
        for (int i = 0; i < COUNT; i++) {
            expect_same(masters[i], values[i]);
            if (has_f32_copy(&tensors[0]))
                expect_same(shown[i], rounded_to(spec->dtype, values[i]));
        }
    }
}

TEST(precision, an_overwritten_weight_wins_over_its_master) {
    EACH_ROUTE () {
        for (int kind = 0; kind < LENGTH(narrow); kind++) {
            optim_config config = base_config();
            optim_tensor tensor = TENSOR(40, narrow[kind]);
            struct trial trial = begin_trial(route, &config, 1, &tensor, 1);
            take_steps(&trial, 1);
            put_at(&tensor, P, 3, 5);
            put_at(&tensor, P, 39, 0);
            take_steps(&trial, 1);
            NEAR(at(&tensor, P, 2), rounded_to(narrow[kind], 0.8), 0);
            NEAR(at(&tensor, P, 3), rounded_to(narrow[kind], 4.9), 0);
            NEAR(at(&tensor, P, 39), rounded_to(narrow[kind], -0.1), 0);
        }
    }
}

TEST(precision, a_master_is_read_written_and_refreshed) {
    const optim_tensor tensor = TENSOR(5000, OPTIM_F16);
    optim_optimizer *optimizer = test_optimizer(base_config());
    float *values = make_scratch(4999 * sizeof *values);
    add_owned(optimizer, tensor);
    NEAR(master_at(optimizer, 0), 1, 0);
    for (int i = 0; i < 4999; i++)
        values[i] = (float)i + 0.3F;
    OK(optim_write_state(optimizer, 0, OPTIM_MASTER, 1, 4999, values));
    NEAR(master_at(optimizer, 4999), (double)4998.3F, 0);
    NEAR(at(&tensor, P, 4999), 5000, 0);
    NEAR(at(&tensor, P, 0), 1, 0);
    OK(optim_refresh_master(optimizer, 0));
    NEAR(master_at(optimizer, 4999), 5000, 0);
    EXPECT(memory_of(optimizer).master == 20000);
}

/* With beta1 = 0, m is the gradient. */
TEST(precision, every_16_bit_number_is_read_exactly_and_every_tie_rounds_to_even) {
    enum { CODES = 65536 };
    optim_config config = base_config();
    double *values = make_scratch(CODES * sizeof *values), *got = make_scratch(CODES * sizeof *got);
    config.beta1 = config.lr = 0;
    for (int kind = 0; kind < LENGTH(narrow); kind++) {
        const optim_dtype dtype = narrow[kind];
        optim_tensor tensor = TENSOR(CODES, dtype, .master_format = OPTIM_MASTER_NONE);
        for (int code = 0; code < CODES; code++)
            values[code] = decode(dtype, &(uint16_t){(uint16_t)code}, 0);
        put(&tensor, G, values);
        step_once(MULTI, config, &tensor, 1);
        get(&tensor, M, got);
        for (int code = 0; code < CODES; code++)
            expect_same(got[code], fabs(values[code]) < 0x1p-126 ? 0 : values[code]);

        /* Each times 1.5, which makes ties of half of them, and overflows the largest. */
        optim_config stretch = base_config();
        stretch.decoupled_decay = true;
        stretch.lr = 1;
        stretch.weight_decay = 2.5;
        tensor = TENSOR(CODES, dtype, .master_format = OPTIM_MASTER_NONE);
        put(&tensor, P, values);
        fill(&tensor, G, 0);
        step_once(MULTI, stretch, &tensor, 1);
        get(&tensor, P, got);
        for (int code = 0; code < CODES; code++)
            expect_same(got[code],
                        fabs(values[code]) < 0x1p-126 ? 0 : rounded_to(dtype, -1.5 * values[code]));
    }
}

TEST(precision, a_master_that_is_missing_or_overlaps_is_refused) {
    const optim_config config = base_config();
    optim_context *context = test_context();
    optim_tensor tensor = TENSOR(4, OPTIM_BF16);
    tensor.master = NULL;
    REFUSED(optim_adam_dense(context, &config, &tensor), OPTIM_ERROR_INVALID, "master is NULL");
    tensor.master = tensor.moment1;
    REFUSED(optim_adam_dense(context, &config, &tensor), OPTIM_ERROR_OVERLAP, "master");
}
