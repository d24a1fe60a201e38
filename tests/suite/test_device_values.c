/* Hyperparameters and step counts that live in the device's memory. */
#include "support/checkpoints.h"
#include "support/reference.h"

enum { COUNT = 100 };

static const double schedule[][3] = {{0.125, 0.875, 0.5}, {0.25, 0, 0.75}, {0, 0.5, 0.96875}};

static void set_values(const optim_config *config, const double values[3]) {
    const void *const places[] = {config->device_lr, config->device_beta1, config->device_beta2};
    for (int i = 0; i < 3; i++) {
        if (config->device_dtype == OPTIM_F64)
            to_device((void *)places[i], &values[i], sizeof(double));
        else
            to_device((void *)places[i], &(float){(float)values[i]}, sizeof(float));
    }
}

static optim_config with_device_values(optim_dtype dtype) {
    optim_config config = base_config();
    config.device_lr = make_buffer(sizeof(double), 0);
    config.device_beta1 = make_buffer(sizeof(double), 0);
    config.device_beta2 = make_buffer(sizeof(double), 0);
    config.device_dtype = dtype;
    return config;
}

TEST(device_values, give_the_bits_of_plain_ones) {
    EACH_ROUTE ()
        EACH_PRECISION () {
            optim_config configs[] = {with_device_values(dtype), base_config()};
            optim_tensor tensors[2];
            for (int i = 0; i < 2; i++) {
                tensors[i] = TENSOR(COUNT, OPTIM_F32, i, .moment2_format = OPTIM_FORMAT_8BIT);
                tensors[i].noise_key = 1;
            }
            struct trial trial = begin_trial(route, configs, 2, tensors, 2);
            for (int step = 0; step < LENGTH(schedule); step++) {
                set_values(&configs[0], schedule[step]);
                configs[1].lr = schedule[step][0];
                configs[1].beta1 = schedule[step][1];
                configs[1].beta2 = schedule[step][2];
                take_steps(&trial, 1);
            }
            EXPECT(at(&tensors[0], P, 0) < 0.7 && digest(&tensors[0], 1) == digest(&tensors[1], 1));
        }
}

TEST(device_values, a_negative_lr_climbs) {
    for (optim_format format = OPTIM_FORMAT_FULL; format <= OPTIM_FORMAT_8BIT; format++) {
        optim_config config = with_device_values(OPTIM_F32);
        optim_tensor tensor =
            TENSOR(COUNT, OPTIM_BF16, .master_format = OPTIM_MASTER_SPLIT16, MOMENTS(format));
        set_values(&config, (double[]){-0.25, 0.5, 0.75});
        step_once(PLAN, config, &tensor, 1);
        ALL_NEAR(&tensor, P, 1.25, 0);
    }
}

/* An error on the CPU, and a skipped step on a GPU. */
TEST(device_values, that_are_out_of_range_change_nothing) {
    const double bad[][3] = {{(double)NAN, 0.5, 0.5}, {1, 1, 0.5}, {1, 0.5, -0.5}};
    for (int i = 0; i < LENGTH(bad); i++) {
        optim_config config = with_device_values(OPTIM_F64);
        optim_tensor tensor = TENSOR(COUNT, OPTIM_F32);
        struct trial trial = begin_trial(PLAN, &config, 1, &tensor, 1);
        const uint64_t before = digest(&tensor, 1);
        set_values(&config, bad[i]);
        const optim_status status = try_step(&trial);
        if (!tests_a_gpu())
            REFUSED(status, OPTIM_ERROR_INVALID, "group 0: lr is");
        else
            EXPECT(status == OPTIM_OK &&
                   trial.report.skip_reasons == OPTIM_SKIP_BAD_HYPERPARAMETER);
        EXPECT(digest(&tensor, 1) == before);
    }
}

TEST(device_values, that_cannot_be_read_or_used_are_refused) {
    optim_optimizer *optimizer = test_optimizer(base_config());
    optim_config config = with_device_values(OPTIM_BF16);
    REFUSED(optim_set_config(optimizer, 0, &config), OPTIM_ERROR_INVALID, "must be f32 or f64");
    config.device_dtype = OPTIM_F64;
    config.device_lr = (const float *)config.device_lr + 1;
    REFUSED(optim_add_group(optimizer, &config, NULL), OPTIM_ERROR_INVALID, "not aligned to 8");
    config.beta1 = 0;
    config.moment1_format = OPTIM_FORMAT_NONE;
    REFUSED(optim_add_group(optimizer, &config, NULL), OPTIM_ERROR_INVALID,
            "device_beta1 is given");
}

static float float_step_of(const optim_tensor *tensor) {
    float value = 0;
    to_host(&value, tensor->float_step, sizeof value);
    return value;
}

TEST(float_step, follows_the_count_and_can_set_it) {
    for (optim_sparsity sparsity = OPTIM_DENSE; sparsity <= OPTIM_SPARSE_LAZY; sparsity++) {
        const optim_config config = base_config();
        optim_optimizer *optimizer = test_optimizer(config);
        optim_tensor tensor =
            TENSOR(1, OPTIM_F64, .sparsity = sparsity, .row_width = sparsity != OPTIM_DENSE);
        struct reference wanted = {.p = 1};
        struct tape tape = {0};
        tensor.float_step = make_copy(&(float){6}, sizeof(float));
        if (sparsity != OPTIM_DENSE)
            give_rows(&tensor, OPTIM_INDEX_I64, (int64_t[]){0}, 1, (double[]){1});
        OK(optim_add(optimizer, &tensor, NULL));
        OK(optim_step(optimizer));
        reference_step(&wanted, 1, &config, 1, 7);
        NEAR(at(&tensor, P, 0), (double)wanted.p, 1e-14);
        EXPECT(steps_of(&tensor) == 7 && float_step_of(&tensor) == 7);
        OK(SAVE(optimizer, &tape));

        OK(optim_set_step_count(optimizer, 0, 1 << 24));
        for (int step = 0; step < 4; step++)
            OK(optim_step(optimizer));
        EXPECT(steps_of(&tensor) == (1 << 24) + 4 && float_step_of(&tensor) == 0x1p24F + 4);
        OK(LOAD(optimizer, &tape));
        EXPECT(float_step_of(&tensor) == 7);
        to_device(tensor.float_step, &(float){NAN}, sizeof(float));
        OK(optim_step(optimizer));
        EXPECT(float_step_of(&tensor) == 8);

        optim_tensor other = TENSOR(1, OPTIM_F32);
        other.float_step = tensor.float_step;
        OK(optim_add(optimizer, &other, NULL));
        REFUSED(optim_step(optimizer), OPTIM_ERROR_OVERLAP, "float_step overlaps float_step");
    }
}
