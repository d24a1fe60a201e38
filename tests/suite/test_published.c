/* Results that others have published. */
#include "support/routes.h"

static double rare_large_gradient(int i) {
    return i % 101 == 1 ? 1010 : -10;
}

/* The values that PaddlePaddle pull request 68079 reports for PyTorch. */
TEST(published, five_hundred_steps_end_where_pytorch_does) {
    const double wanted[] = {0.382819332566745, 0.47233193956960806, 0.38940724227589385,
                             0.462192080569021};
    EACH_ROUTE () {
        optim_config configs[] = {OPTIM_ADAM_DEFAULTS, OPTIM_ADAM_DEFAULTS, OPTIM_ADAMW_DEFAULTS,
                                  OPTIM_ADAMW_DEFAULTS};
        optim_tensor tensors[4];
        for (int i = 0; i < 4; i++) {
            configs[i].lr = 0.1;
            configs[i].amsgrad = i % 2 == 0;
            tensors[i] = TENSOR(1, OPTIM_F64, .group = i);
            tensors[i].grad = tensors[0].grad;
            fill(&tensors[i], P, 0);
        }
        struct trial trial = begin_trial(route, configs, 4, tensors, 4);
        for (int step = 0; step < 500; step++) {
            fill(&tensors[0], G, rare_large_gradient(step));
            take_steps(&trial, 1);
        }
        for (int i = 0; i < 4; i++)
            NEAR(at(&tensors[i], P, 0), wanted[i], 1e-12);
    }
}

/* Reddi, Kale and Kumar, "On the Convergence of Adam and Beyond", 2018. */
TEST(published, amsgrad_finds_the_optimum_where_adam_finds_the_worst_point) {
    optim_config configs[] = {OPTIM_ADAM_DEFAULTS, OPTIM_ADAM_DEFAULTS};
    optim_tensor tensors[] = {TENSOR(1, OPTIM_F64), TENSOR(1, OPTIM_F64, .group = 1)};
    double x[] = {0, 0};
    configs[0].beta2 = configs[1].beta2 = 0.99;
    configs[1].amsgrad = true;
    tensors[1].grad = tensors[0].grad;
    struct trial trial = begin_trial(PLAN, configs, 2, tensors, 2);
    for (int t = 1; t <= 100000; t++) {
        configs[0].lr = configs[1].lr = 0.5 / sqrt(t);
        fill(&tensors[0], G, rare_large_gradient(t));
        for (int i = 0; i < 2; i++)
            fill(&tensors[i], P, x[i]);
        take_steps(&trial, 1);
        for (int i = 0; i < 2; i++)
            x[i] = fmax(-1, fmin(1, at(&tensors[i], P, 0)));
    }
    NEAR(x[0], 0.993, 0.0005);
    NEAR(x[1], -0.998, 0.0005);
}
