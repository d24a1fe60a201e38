/* Known answers for the options and the edges of the rule that no trace has. */
#include "support/routes.h"

/* Longer than any vector, with a tail. */
enum { COUNT = 37 };
#define SIX_DIGITS 1e-6

/* On every route and in both precisions. */
static void expect_result(optim_config config, const double *gradients, int steps, double p,
                          double m, double v) {
    EACH_ROUTE () {
        EACH_PRECISION () {
            optim_tensor tensor = TENSOR(COUNT, dtype);
            struct trial trial = begin_trial(route, &config, 1, &tensor, 1);
            for (int step = 0; step < steps; step++) {
                fill(&tensor, G, gradients[step]);
                take_steps(&trial, 1);
            }
            ALL_NEAR(&tensor, P, p, SIX_DIGITS);
            ALL_NEAR(&tensor, M, m, m * SIX_DIGITS);
            ALL_NEAR(&tensor, V, v, v * SIX_DIGITS);
        }
    }
}

TEST(formula, bias_correction_can_be_turned_off) {
    optim_config config = base_config();
    config.no_bias_correction = true;
    expect_result(config, (double[]){1}, 1, 1 - 0.01 / sqrt(0.001), 0.1, 0.001);
}

TEST(formula, beta1_of_zero_keeps_no_trace_of_an_earlier_gradient) {
    optim_config config = base_config();
    config.beta1 = config.beta2 = 0;
    expect_result(config, (double[]){1e18, 1}, 2, 0.8, 1, 1);
}

TEST(formula, a_tiny_eps_still_guards_a_zero_gradient) {
    optim_config config = base_config();
    config.eps = 1e-310;
    expect_result(config, (double[]){0}, 1, 1, 0, 0);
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
