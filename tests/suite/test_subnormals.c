/* One flushing rule on every target. */
#include <float.h>

#include "support/routes.h"

static double smallest(optim_dtype dtype) {
    return dtype == OPTIM_F64 ? DBL_MIN : (double)FLT_MIN;
}

static double unit(optim_dtype dtype) {
    return dtype == OPTIM_F64 ? DBL_EPSILON : (double)FLT_EPSILON;
}

TEST(subnormals, zero_gradients_leave_no_subnormal_in_the_moments) {
    optim_config configs[] = {base_config(), base_config()};
    optim_tensor tensors[] = {TENSOR(20), TENSOR(20, OPTIM_F64, .group = 1)};
    configs[1].beta1 = 0.5; /* f64 has further to fall */
    struct trial trial = begin_trial(PLAN, configs, 2, tensors, 2);
    take_steps(&trial, 1);
    fill(&tensors[0], G, 0);
    fill(&tensors[1], G, 0);
    take_steps(&trial, 2000);
    for (int i = 0; i < 2; i++) {
        const double m = at(&tensors[i], M, 0);
        EXPECT(m == 0 || m >= smallest(tensors[i].dtype));
        ALL_NEAR(&tensors[i], M, 0, 16 * smallest(tensors[i].dtype));
    }
}

TEST(subnormals, subnormal_inputs_count_as_zero) {
    optim_config config = base_config();
    config.amsgrad = true;
    EACH_PRECISION () {
        optim_tensor tensor = TENSOR(20, dtype);
        for (enum part part = P; part < PARTS; part++)
            fill(&tensor, part, 0.75 * smallest(dtype));
        step_once(MULTI, config, &tensor, 1);
        for (enum part part = P; part < PARTS; part++)
            ALL_NEAR(&tensor, part, part == G ? 0.75 * smallest(dtype) : 0, 0);
    }
}

/* Only state from outside can have a v below zero. */
TEST(subnormals, a_subnormal_maximum_beside_a_negative_v_is_kept_and_counts_as_zero) {
    optim_config config = base_config();
    config.amsgrad = true;
    config.eps = 1;
    EACH_PRECISION () {
        optim_tensor tensors[] = {TENSOR(20, dtype), TENSOR(20, dtype)};
        for (int i = 0; i < 2; i++) {
            fill(&tensors[i], V, -1);
            fill(&tensors[i], VMAX, i * 0.75 * smallest(dtype));
        }
        step_once(MULTI, config, tensors, 2);
        ALL_NEAR(&tensors[1], VMAX, 0.75 * smallest(dtype), 0);
        ALL_NEAR(&tensors[1], P, at(&tensors[0], P, 0), 0);
    }
}

/* v = beta2 * v, since the gradient is 0. */
static double product(optim_dtype dtype, double beta2, double v) {
    optim_config config = base_config();
    optim_tensor tensor = TENSOR(20, dtype);
    config.beta2 = beta2;
    fill(&tensor, G, 0);
    fill(&tensor, V, v);
    step_once(MULTI, config, &tensor, 1);
    ALL_NEAR(&tensor, V, at(&tensor, V, 0), 0);
    return at(&tensor, V, 0);
}

/* Arm's hardware would flush it. */
TEST(boundary, a_product_that_rounds_up_to_the_smallest_normal_is_kept) {
    EACH_PRECISION ()
        NEAR(product(dtype, 1 - unit(dtype), smallest(dtype) * (1 + unit(dtype))), smallest(dtype),
             0);
}

/* Without flushing, IEEE arithmetic would round it up. */
TEST(subnormals, a_product_just_under_the_smallest_normal_is_flushed) {
    EACH_PRECISION ()
        NEAR(product(dtype, 1 - unit(dtype) / 2, smallest(dtype)), 0, 0);
}

TEST(subnormals, a_quotient_just_under_the_smallest_normal_is_flushed) {
    optim_config config = base_config();
    config.beta1 = 0;
    config.lr = 1;
    config.eps = 2;
    config.no_bias_correction = true;
    EACH_PRECISION () {
        optim_tensor tensor = TENSOR(2, dtype);
        fill(&tensor, P, 0);
        put(&tensor, G, (double[]){smallest(dtype) * (2 - unit(dtype)), smallest(dtype) * 2});
        step_once(MULTI, config, &tensor, 1);
        NEAR(at(&tensor, P, 0), 0, 0);
        NEAR(at(&tensor, P, 1), -smallest(dtype), 0);
    }
}
