/* The multiplier on all learning rates, and the schedules that give one. */
#include "support/checkpoints.h"

#define SCHEDULE(...) ((optim_schedule){OPTIM_SCHEDULE_INIT, __VA_ARGS__})

static double multiplier_at(optim_schedule schedule, int64_t step) {
    double multiplier = -1;
    OK(optim_schedule_at(&schedule, step, &multiplier));
    return multiplier;
}

TEST(schedules, warm_up_and_then_decay_as_their_formulas_say) {
    for (optim_lr_decay decay = OPTIM_LR_COSINE; decay <= OPTIM_LR_CONSTANT; decay++) {
        const optim_schedule schedule = SCHEDULE(.warmup_steps = 8, .total_steps = 1008,
                                                 .final_multiplier = 0.1, .decay = decay);
        for (int step = 0; step < 1020; step++) {
            const double done = fmin((step - 8) / 1000.0, 1);
            const double left[] = {(1 + cos(acos(-1) * done)) / 2, 1 - done, 1};
            NEAR(multiplier_at(schedule, step),
                 step < 8 ? (step + 1) / 8.0 : 0.1 + 0.9 * left[decay], 1e-15);
        }
        EXPECT(multiplier_at(schedule, 7) == 1 && multiplier_at(schedule, 8) == 1);
        EXPECT(multiplier_at(schedule, INT64_MAX) == (decay == OPTIM_LR_CONSTANT ? 1 : 0.1));
    }
    EXPECT(multiplier_at(SCHEDULE(.decay = OPTIM_LR_CONSTANT), 0) == 1);
    EXPECT(multiplier_at(SCHEDULE(.warmup_steps = 2, .total_steps = 2), 2) == 0);
    NEAR(multiplier_at(SCHEDULE(.total_steps = 3), 1), 0.75, 1e-15);
}

TEST(schedules, that_make_no_sense_are_refused) {
    double multiplier = 0;
#define REFUSED_AT(step, words, ...)                                                               \
    REFUSED(optim_schedule_at(&SCHEDULE(__VA_ARGS__), step, &multiplier), OPTIM_ERROR_INVALID,     \
            words)
    REFUSED_AT(-1, "step is -1", .warmup_steps = 1);
    REFUSED_AT(0, "warmup_steps is -1", .warmup_steps = -1);
    REFUSED_AT(0, "total_steps is 0", .warmup_steps = 0);
    REFUSED_AT(0, "total_steps is 3", .warmup_steps = 4, .total_steps = 3,
               .decay = OPTIM_LR_LINEAR);
    REFUSED_AT(0, "final_multiplier", .total_steps = 3, .final_multiplier = (double)NAN,
               .decay = OPTIM_LR_LINEAR);
    REFUSED_AT(0, "decay is 3", .decay = (optim_lr_decay)3);
}

TEST(schedules, keep_the_ratios_of_groups_and_scale_the_decay_and_a_device_lr_too) {
    optim_config config = base_config();
    optim_optimizer *optimizer = test_optimizer(config);
    config.device_lr = make_copy(&(float){0.25F}, sizeof(float));
    config.decoupled_decay = true;
    config.weight_decay = 1;
    OK(optim_add_group(optimizer, &config, NULL));
    const optim_tensor tensors[] = {TENSOR(3), TENSOR(3, .group = 1)};
    add_owned(optimizer, tensors[0]);
    add_owned(optimizer, tensors[1]);
    OK(optim_set_lr_multiplier(optimizer, 0.5));
    REFUSED(optim_set_lr_multiplier(optimizer, -1), OPTIM_ERROR_INVALID, "lr multiplier is -1");
    OK(optim_step(optimizer));
    OK(optim_set_lr_multiplier(optimizer, 0));
    OK(optim_step(optimizer));
    ALL_NEAR(&tensors[0], P, 0.95, 1e-6);
    ALL_NEAR(&tensors[1], P, 0.75, 1e-6);
}

TEST(schedules, multiplier_is_a_hyperparameter_to_a_checkpoint) {
    struct tape tapes[2] = {{0}};
    double multiplier = 0;
    optim_optimizer *optimizer = test_optimizer(base_config());
    for (int i = 0; i < 2; i++) {
        OK(optim_set_lr_multiplier(optimizer, 1 + i));
        OK(SAVE(optimizer, &tapes[i], .weights = false));
    }
    for (int i = 0; i < 4; i++) {
        OK(optim_set_lr_multiplier(optimizer, 7));
        OK(LOAD(optimizer, &tapes[i % 2], .keep_hyperparameters = i >= 2));
        OK(optim_get_lr_multiplier(optimizer, &multiplier));
        EXPECT(multiplier == (i >= 2 ? 7 : 1 + i));
    }
}
