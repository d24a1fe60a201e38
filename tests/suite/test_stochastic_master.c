/* An f32 master whose bf16 weights are rounded stochastically. */
#include "support/routes.h"

enum { COUNT = 4099 };

static optim_tensor with_master(optim_master format) {
    return TENSOR(COUNT, OPTIM_BF16, .master_format = format);
}

TEST(stochastic_master, follows_f32_exactly_while_the_weights_are_right_on_average) {
    optim_config config = base_config();
    optim_tensor tensors[] = {TENSOR(COUNT), with_master(OPTIM_MASTER_F32_STOCHASTIC)};
    double *weights = make_scratch(COUNT * sizeof *weights), sum = 0;
    config.lr = 1e-4;
    for (int step = 0; step < 13; step++)
        step_once(MULTI, config, tensors, 2);
    const double wanted = at(&tensors[0], P, 0);
    ALL_NEAR(&tensors[1], W, wanted, 0);
    get(&tensors[1], P, weights);
    for (int i = 0; i < COUNT; i++) {
        EXPECT(weights[i] == 1 || weights[i] == 1 - 0x1p-8);
        sum += weights[i];
    }
    NEAR(sum / COUNT, wanted, 1e-4); /* rounding to nearest would be 1.3e-3 away */
}

TEST(stochastic_master, of_the_callers_stands_beside_either_neighbour_and_no_other_weight) {
    const double master = 1 + 0x1p-10, weights[] = {1, 1 + 0x1p-7, 1 + 0x1p-6, 1 - 0x1p-8, -1};
    optim_config config = base_config();
    config.lr = 0;
    for (int i = 0; i < LENGTH(weights); i++) {
        optim_tensor tensor = with_master(OPTIM_MASTER_F32_STOCHASTIC);
        fill(&tensor, W, master);
        fill(&tensor, P, weights[i]);
        step_once(MULTI, config, &tensor, 1);
        ALL_NEAR(&tensor, W, i < 2 ? master : weights[i], 0);
    }
}
