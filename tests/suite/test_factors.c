/* The factors that take the decay of 8-bit moments. cpu/test_tracking.c measures what they gain. */
#include "support/checkpoints.h"

enum { COUNT = 96, SPLIT8 = 5 };

TEST(factors, decay_is_exact_whatever_the_betas) {
    static const double betas[] = {0.999, 0.9, 0.5, 0.3, 1 - 0x1p-30, 0.001, 0.9};
    /* In the optimizer's own state, so slow an m would change its format. */
    for (enum route route = DENSE; route <= PLAN; route++) {
        optim_config config = base_config();
        optim_tensor tensor = TENSOR(COUNT, OPTIM_F32, MOMENTS(OPTIM_FORMAT_8BIT));
        struct trial trial = begin_trial(route, &config, 1, &tensor, 1);
        take_steps(&trial, 1);
        double m = at(&tensor, M, 0), v = at(&tensor, V, 0);
        fill(&tensor, G, 0);
        for (int i = 0; i < LENGTH(betas); i++) {
            config.beta1 = betas[i];
            config.beta2 = betas[LENGTH(betas) - 1 - i];
            take_steps(&trial, 3);
            m *= pow(config.beta1, 3);
            v *= pow(config.beta2, 3);
            NEAR(at(&tensor, M, 0) / m, 1, 1e-12);
            NEAR(at(&tensor, V, 0) / v, 1, 1e-12);
        }
    }
}

TEST(factors, must_come_with_8_bit_buffers_of_the_callers) {
    for (enum route route = DENSE; route <= PLAN; route++)
        for (int which = 1; which < 4; which++) {
            optim_config config = base_config();
            optim_tensor tensor =
                TENSOR(COUNT, .moment1_format = which & 1 ? OPTIM_FORMAT_8BIT : OPTIM_FORMAT_FULL,
                       .moment2_format = which & 2 ? OPTIM_FORMAT_8BIT : OPTIM_FORMAT_FULL);
            struct trial trial = begin_trial(route, &config, 1, &tensor, 1);
            tensor.factors = NULL;
            REFUSED(try_step(&trial), OPTIM_ERROR_INVALID, "factors is NULL");
            ALL_NEAR(&tensor, P, 1, 0);
        }
}

TEST(factors, a_bad_gradient_costs_one_element_in_any_mix_of_formats) {
    const double bad[] = {(double)NAN, (double)INFINITY, 1e30};
    for (int choice = 0; choice < 9 * LENGTH(bad); choice++) {
        optim_config config = base_config();
        const struct spec spec = {
            COUNT, OPTIM_F32, .moment1_format = (optim_format)(OPTIM_FORMAT_FULL + choice % 3),
            .moment2_format = (optim_format)(OPTIM_FORMAT_FULL + choice / 3 % 3)};
        optim_tensor tensors[] = {make_tensor(spec), make_tensor(spec)};
        struct trial trial = begin_trial(PLAN, &config, 1, tensors, 2);
        tensors[0].noise_key = tensors[1].noise_key = 1;
        set_scene("choice %d", choice);
        take_steps(&trial, 2);
        put_at(&tensors[0], G, 20, bad[choice / 9]);
        take_steps(&trial, 1);
        fill(&tensors[0], G, 1);
        take_steps(&trial, 10);
        for (int i = 0; i < COUNT; i++)
            EXPECT(i == 20 || at(&tensors[0], P, i) == at(&tensors[1], P, i));
        release_buffers();
    }
}

/* Each visit is a tenth of the weights' spacing, so they move only by the luck of their noise. */
TEST(factors, lazy_stochastic_weights_do_not_resonate_with_their_visits) {
    enum { PERIOD = 351, VISITS = 100 };
    double ones[COUNT], weights[COUNT], square_error = 0;
    optim_config config = base_config();
    optim_tensor table = TENSOR(COUNT, OPTIM_BF16, .master_format = OPTIM_MASTER_STOCHASTIC,
                                .sparsity = OPTIM_SPARSE_LAZY, .row_width = COUNT);
    struct trial trial = begin_trial(PLAN, &config, 1, &table, 1);
    config.lr = 0x1p-8 / 10;
    config.beta1 = config.beta2 = 0;
    for (int i = 0; i < COUNT; i++)
        ones[i] = 1;
    give_rows(&table, OPTIM_INDEX_I64, (int64_t[]){0}, 1, ones);
    for (int visit = 0; visit < VISITS; visit++) {
        set_steps(&table, (int64_t)visit * PERIOD);
        take_steps(&trial, 1);
    }
    get(&table, P, weights);
    for (int i = 0; i < COUNT; i++)
        square_error += pow((1 - weights[i]) * 0x1p8 - VISITS / 10.0, 2) / COUNT;
    NEAR(square_error, 0, 2 * VISITS * 0.1 * 0.9); /* twice that of independent noise */
}

static void read_moments(optim_optimizer *optimizer, float moments[2][COUNT]) {
    OK(optim_read_state(optimizer, 0, OPTIM_MOMENT1, 0, COUNT, moments[0]));
    OK(optim_read_state(optimizer, 0, OPTIM_MOMENT2, 0, COUNT, moments[1]));
}

static bool has_factors(const struct tape *tape) {
    return memmem(tape->bytes, tape->length, ".factors", strlen(".factors")) != NULL;
}

TEST(factors, a_checkpoint_that_has_them_loads_into_state_that_has_none) {
    float wanted[2][COUNT], loaded[2][COUNT];
    struct tape tape = {0}, again = {0};
    struct run run = begin_run(NULL, &storages[SPLIT8], COUNT);
    advance(&run, 0, 5);
    read_moments(run.optimizer, wanted);
    OK(SAVE(run.optimizer, &tape, .weights = true));
    EXPECT(has_factors(&tape));
    for (optim_format format = OPTIM_FORMAT_FULL; format <= OPTIM_FORMAT_8BIT; format++) {
        static const double errors[] = {0, 0, 0x1p-8, 0x1p-4};
        optim_optimizer *other = test_optimizer(base_config());
        optim_tensor tensor = TENSOR(COUNT, OPTIM_F32, MOMENTS(format),
                                     .sparsity = OPTIM_SPARSE_LAZY, .row_width = ROW_WIDTH);
        tensor.name = "w";
        tensor.shape = (const int64_t[]){COUNT / 2, 2};
        tensor.dims = 2;
        OK(optim_add(other, &tensor, NULL));
        OK(LOAD(other, &tape, .weights = true));
        read_moments(other, loaded);
        for (int i = 0; i < 2 * COUNT; i++)
            NEAR(loaded[i % 2][i / 2] / wanted[i % 2][i / 2], 1, errors[format]);

        OK(SAVE(other, &again, .weights = true));
        EXPECT(!has_factors(&again));
    }
    OK(LOAD(run.optimizer, &again, .weights = true));
    read_moments(run.optimizer, wanted);
    EXPECT(same_bytes(wanted, loaded, sizeof loaded));
}

TEST(factors, values_that_a_load_would_refuse_are_not_saved) {
    struct tape tape = {0};
    optim_optimizer *optimizer = test_optimizer(base_config());
    const optim_tensor tensor = TENSOR(COUNT, OPTIM_F32, MOMENTS(OPTIM_FORMAT_8BIT));
    OK(optim_add(optimizer, &tensor, NULL));
    to_device(tensor.factors, (double[]){1, 4}, sizeof(double[2]));
    REFUSED(SAVE(optimizer, &tape), OPTIM_ERROR_INVALID, "tensor 0: factors[1] is 4");
    set_steps(&tensor, -1);
    REFUSED(SAVE(optimizer, &tape), OPTIM_ERROR_INVALID, "tensor 0: step is -1");
}
