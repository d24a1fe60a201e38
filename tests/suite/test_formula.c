/* Known answers for the rule and each of its options. */
#include "support/routes.h"

/* Longer than any vector, with a tail. */
enum { COUNT = 37 };
#define SIX_DIGITS 1e-6

static optim_tensor after_gradients(enum route route, optim_dtype dtype, optim_config config,
                                    const double *gradients, int steps) {
    optim_tensor tensor = TENSOR(COUNT, dtype);
    struct trial trial = begin_trial(route, &config, 1, &tensor, 1);
    for (int step = 0; step < steps; step++) {
        fill(&tensor, G, gradients[step]);
        take_steps(&trial, 1);
    }
    end_trial(&trial);
    return tensor;
}

/* On every route and in both precisions. */
static void expect_result(optim_config config, const double *gradients, int steps, double p,
                          double m, double v, double vmax) {
    EACH_ROUTE () {
        EACH_PRECISION () {
            const optim_tensor tensor = after_gradients(route, dtype, config, gradients, steps);
            ALL_NEAR(&tensor, P, p, SIX_DIGITS);
            ALL_NEAR(&tensor, M, m, fabs(m) * SIX_DIGITS);
            ALL_NEAR(&tensor, V, v, v * SIX_DIGITS);
            ALL_NEAR(&tensor, VMAX, vmax, vmax * SIX_DIGITS);
            ALL_NEAR(&tensor, G, gradients[steps - 1], fabs(gradients[steps - 1]) * SIX_DIGITS);
            EXPECT(steps_of(&tensor) == steps);
        }
    }
    release_buffers();
}

static const double one[] = {1};

TEST(formula, first_step_moves_by_the_learning_rate) {
    expect_result(base_config(), one, 1, 0.9, 0.1, 0.001, 0);
}

TEST(formula, amsgrad_stores_the_maximum_of_raw_v) {
    optim_config config = base_config();
    config.amsgrad = true;
    config.beta2 = 0.5;
    expect_result(config, (double[]){1, 0}, 2, 0.841986, 0.09, 0.25, 0.5);
}

TEST(formula, eps_is_added_after_or_before_bias_correction) {
    optim_config config = base_config();
    expect_result(config, (double[]){1e-8}, 1, 0.95, 1e-9, 1e-19, 0);
    config.eps_before_correction = true;
    expect_result(config, (double[]){1e-8}, 1, 0.996935, 1e-9, 1e-19, 0);
}

TEST(formula, adam_decays_the_gradient_and_adamw_the_weight) {
    optim_config config = base_config();
    config.weight_decay = 0.5;
    expect_result(config, one, 1, 0.9, 0.15, 0.00225, 0);
    config.decoupled_decay = true;
    expect_result(config, one, 1, 0.85, 0.1, 0.001, 0);
}

TEST(formula, maximize_negates_the_gradient_but_not_the_decay) {
    optim_config config = base_config();
    config.weight_decay = 0.5;
    config.maximize = true;
    expect_result(config, one, 1, 1.1, -0.05, 0.00025, 0);
    config.decoupled_decay = true;
    expect_result(config, one, 1, 1.05, -0.1, 0.001, 0);
}

TEST(formula, bias_correction_can_be_turned_off) {
    optim_config config = base_config();
    config.no_bias_correction = true;
    expect_result(config, one, 1, 1 - 0.01 / sqrt(0.001), 0.1, 0.001, 0);
}

TEST(formula, beta1_of_zero_keeps_no_trace_of_an_earlier_gradient) {
    optim_config config = base_config();
    config.beta1 = config.beta2 = 0;
    expect_result(config, (double[]){1e18, 1}, 2, 0.8, 1, 1, 0);
}

TEST(formula, a_tiny_eps_still_guards_a_zero_gradient) {
    optim_config config = base_config();
    config.eps = 1e-310;
    expect_result(config, (double[]){0}, 1, 1, 0, 0, 0);
}

TEST(formula, lr_scale_multiplies_the_step_and_the_decay) {
    const double scales[] = {0.5, 0, 2};
    optim_config config = base_config();
    config.weight_decay = 0.5;
    config.decoupled_decay = true;
    EACH_ROUTE () {
        optim_tensor tensors[] = {TENSOR(COUNT), TENSOR(COUNT), TENSOR(COUNT)};
        for (int i = 0; i < LENGTH(tensors); i++)
            tensors[i].lr_scale = &scales[i];
        step_once(route, config, tensors, LENGTH(tensors));
        for (int i = 0; i < LENGTH(tensors); i++) {
            ALL_NEAR(&tensors[i], P, 1 - 0.15 * scales[i], SIX_DIGITS);
            ALL_NEAR(&tensors[i], M, 0.1, SIX_DIGITS);
        }
    }
}

TEST(formula, a_tensor_without_a_gradient_keeps_its_own_step_count) {
    EACH_ROUTE () {
        optim_config config = base_config();
        optim_tensor tensors[] = {TENSOR(COUNT), TENSOR(COUNT)};
        void *grad = tensors[1].grad;
        struct trial trial = begin_trial(route, &config, 1, tensors, 2);
        tensors[1].grad = NULL;
        take_steps(&trial, 2);
        ALL_NEAR(&tensors[1], P, 1, 0);
        tensors[1].grad = grad;
        take_steps(&trial, 1);
        end_trial(&trial);
        EXPECT(steps_of(&tensors[0]) == 3 && steps_of(&tensors[1]) == 1);
        ALL_NEAR(&tensors[0], P, 0.7, SIX_DIGITS);
        ALL_NEAR(&tensors[1], P, 0.9, SIX_DIGITS);
    }
}

TEST(formula, step_counts_go_past_float_and_int32_and_never_wrap) {
    const int64_t starts[] = {1 << 24, INT32_MAX, INT64_C(1) << 53, INT64_MAX};
    EACH_ROUTE () {
        for (int i = 0; i < LENGTH(starts); i++) {
            optim_tensor tensor = TENSOR(COUNT);
            set_steps(&tensor, starts[i]);
            step_once(route, base_config(), &tensor, 1);
            EXPECT(steps_of(&tensor) == starts[i] + (starts[i] < INT64_MAX));
            ALL_NEAR(&tensor, P, 1 - 0.01 / sqrt(0.001), SIX_DIGITS);
        }
    }
}

TEST(formula, a_nan_on_either_side_of_the_maximum_stays) {
    optim_config config = base_config();
    config.amsgrad = true;
    EACH_ROUTE () {
        EACH_PRECISION () {
            optim_tensor tensor = TENSOR(COUNT, dtype);
            put_at(&tensor, G, 0, (double)NAN);
            put_at(&tensor, VMAX, 1, (double)NAN);
            step_once(route, config, &tensor, 1);
            EXPECT(isnan(at(&tensor, VMAX, 0)) && isnan(at(&tensor, P, 0)));
            EXPECT(isnan(at(&tensor, VMAX, 1)) && isnan(at(&tensor, P, 1)));
            NEAR(at(&tensor, P, 2), 0.9, SIX_DIGITS);
        }
    }
}

TEST(formula, the_skip_flag_is_read_at_each_step) {
    EACH_ROUTE_FROM (FUSED) {
        optim_config config = base_config();
        optim_tensor tensor = TENSOR(COUNT);
        int32_t *skip = make_copy(&(int32_t){1}, sizeof *skip);
        const uint64_t before = digest(&tensor, 1);
        struct trial trial = begin_trial(route, &config, 1, &tensor, 1);
        trial.options = &(optim_step_options){OPTIM_STEP_OPTIONS_INIT, .skip = skip};
        take_steps(&trial, 1);
        EXPECT(trial.report.skipped && digest(&tensor, 1) == before);
        to_device(skip, &(int32_t){0}, sizeof *skip);
        take_steps(&trial, 1);
        EXPECT(!trial.report.skipped);
        ALL_NEAR(&tensor, P, 0.9, SIX_DIGITS);
        end_trial(&trial);
    }
}

TEST(formula, cautious_decay_is_left_out_where_it_would_work_against_the_update) {
    static const double weights[] = {2, 2, -2, -2, 2}, grads[] = {1, -1, 1, -1, 0};
    static const double wanted[] = {1.8, 2.1, -2.1, -1.8, 1.9};
    optim_config config = base_config();
    config.weight_decay = 0.5;
    config.cautious_decay = true;
    optim_optimizer *optimizer = NULL;
    REFUSED(optim_create(NULL, &config, &optimizer), OPTIM_ERROR_INVALID, "needs decoupled_decay");
    config.decoupled_decay = true;
    EACH_PRECISION () {
        optim_tensor tensor = TENSOR(LENGTH(wanted), dtype);
        put(&tensor, P, weights);
        put(&tensor, G, grads);
        step_once(MULTI, config, &tensor, 1);
        for (int i = 0; i < LENGTH(wanted); i++)
            NEAR(at(&tensor, P, i), wanted[i], 1e-6);
    }
}
