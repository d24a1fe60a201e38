/* 16-bit weights and gradients, and master weights. */
#include "support/numbers.h"
#include "support/random.h"
#include "support/routes.h"

static const optim_dtype narrow[] = {OPTIM_F16, OPTIM_BF16};

static optim_optimizer *optimizer_with(optim_config config, optim_tensor tensor) {
    optim_optimizer *optimizer = test_optimizer(config);
    add_owned(optimizer, tensor);
    return optimizer;
}

static double master_at(optim_optimizer *optimizer, int64_t index) {
    float value = 0;
    OK(optim_read_state(optimizer, 0, OPTIM_MASTER, index, 1, &value));
    return (double)value;
}

TEST(precision, weights_and_gradients_of_any_dtypes_mix_in_one_list) {
    static const optim_dtype dtypes[] = {OPTIM_F16, OPTIM_F32, OPTIM_BF16};
    EACH_ROUTE () {
        optim_tensor tensors[10] = {[9] = TENSOR(33, OPTIM_F64)};
        for (int i = 0; i < 9; i++)
            tensors[i] = TENSOR(33, dtypes[i / 3], .grad_dtype = dtypes[i % 3]);
        step_once(route, base_config(), tensors, LENGTH(tensors));
        for (int i = 0; i < LENGTH(tensors); i++) {
            ALL_NEAR(&tensors[i], M, 0.1, 1e-7);
            ALL_NEAR(&tensors[i], P, rounded_to(tensors[i].dtype, 0.9), 1e-6);
            if (tensors[i].master)
                ALL_NEAR(&tensors[i], W, 0.9, 1e-6);
        }
    }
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

TEST(precision, a_master_keeps_the_decay_that_rounding_would_lose) {
    for (int with_master = 0; with_master < 2; with_master++) {
        const optim_tensor tensor =
            TENSOR(20, OPTIM_BF16,
                   .master_format = with_master ? OPTIM_MASTER_SPLIT16 : OPTIM_MASTER_NONE);
        optim_optimizer *optimizer = optimizer_with((optim_config)OPTIM_ADAMW_DEFAULTS, tensor);
        fill(&tensor, G, 0);
        for (int step = 0; step < 1000; step++)
            OK(optim_step(optimizer));
        ALL_NEAR(&tensor, P, with_master ? rounded_to(OPTIM_BF16, 0.99005) : 1, 0);
        if (with_master)
            NEAR(master_at(optimizer, 19), 0.99005, 2e-5);
    }
}

TEST(precision, a_master_follows_the_f32_run_bit_for_bit) {
    enum { COUNT = 300 };
    optim_config config = OPTIM_ADAMW_DEFAULTS;
    double values[COUNT], masters[COUNT], shown[COUNT];
    uint64_t seed = 3;
    config.amsgrad = true;
    for (int kind = 0; kind < LENGTH(narrow); kind++) {
        optim_tensor tensors[] = {TENSOR(COUNT, narrow[kind], .master_format = OPTIM_MASTER_F32),
                                  TENSOR(COUNT, OPTIM_F32, .grad_dtype = narrow[kind])};
        struct trial trial = begin_trial(PLAN, &config, 1, tensors, 2);
        tensors[1].grad = tensors[0].grad;
        for (int step = 0; step < 30; step++) {
            for (int i = 0; i < COUNT; i++)
                values[i] = random_magnitude(&seed, -20, 4);
            put(&tensors[0], G, values);
            take_steps(&trial, 1);
        }
        end_trial(&trial);
        get(&tensors[1], P, values);
        get(&tensors[0], W, masters);
        get(&tensors[0], P, shown);
        for (int i = 0; i < COUNT; i++)
            EXPECT(masters[i] == values[i] && shown[i] == rounded_to(narrow[kind], values[i]));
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
            end_trial(&trial);
            NEAR(at(&tensor, P, 2), rounded_to(narrow[kind], 0.8), 0);
            NEAR(at(&tensor, P, 3), rounded_to(narrow[kind], 4.9), 0);
            NEAR(at(&tensor, P, 39), rounded_to(narrow[kind], -0.1), 0);
        }
    }
}

TEST(precision, a_master_is_read_written_and_refreshed) {
    const optim_tensor tensor = TENSOR(5000, OPTIM_F16);
    optim_optimizer *optimizer = optimizer_with(base_config(), tensor);
    float *values = make_scratch(4999 * sizeof *values);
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

static void expect_same(double value, double wanted) {
    EXPECT(value == wanted || (isnan(value) && isnan(wanted)));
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

TEST(precision, combinations_that_make_no_sense_are_refused) {
    const optim_config config = base_config();
    optim_context *context = test_context();
    optim_tensor tensor = TENSOR(4, OPTIM_F64, .grad_dtype = OPTIM_F32);
    REFUSED(optim_adam_dense(context, &config, &tensor), OPTIM_ERROR_UNSUPPORTED, "is f64");
    tensor = TENSOR(4, .master_format = OPTIM_MASTER_F32);
    REFUSED(optim_adam_dense(context, &config, &tensor), OPTIM_ERROR_UNSUPPORTED, "not 16-bit");
    tensor = TENSOR(4, OPTIM_BF16);
    tensor.master = NULL;
    REFUSED(optim_adam_dense(context, &config, &tensor), OPTIM_ERROR_INVALID, "master is NULL");
    tensor.master = tensor.moment1;
    REFUSED(optim_adam_dense(context, &config, &tensor), OPTIM_ERROR_OVERLAP, "master");
}
