/* The files in tests/data/checkpoints, which every later release must open. */
#include <stdio.h>

#include "support/checkpoints.h"

#define FOLDER TEST_DATA "/checkpoints/"

static void take_epoch(void *user, const char *key, const char *value) {
    *(bool *)user = strcmp(key, "epoch") == 0 && strcmp(value, "1") == 0;
}

/* Each holds one step of Adam from weights of 1, whose result is known in closed form. */
static void check_sample(int version, const struct storage *storage) {
    enum { COUNT = 2 * ROW_WIDTH };
    char path[sizeof FOLDER + 64];
    double weights[COUNT] = {0};
    bool has_epoch = false;
    struct run run = begin_run(NULL, storage, COUNT);
    optim_config config = base_config();
    set_scene("%s", storage->name);
    snprintf(path, sizeof path, FOLDER "v%d_%s.safetensors", version, storage->name);
    OK(optim_read_metadata(
        NULL, &LOADING(.path = path, .on_metadata = take_epoch, .metadata_user = &has_epoch)));
    OK(optim_set_lr(run.optimizer, 0, 5));
    OK(optim_load(run.optimizer, &LOADING(.path = path, .weights = true)));
    const optim_tensor now = described(run.optimizer, 0);
    OK(optim_get_config(run.optimizer, 0, &config));
    EXPECT(has_epoch && config.lr == 0.1 && steps_of(&now) == 1);
    EXPECT(!now.row_steps || row_steps_of(&now, 1) == 1);
    get(&now, P, weights);
    const double *p = now.master ? read_doubles(run.optimizer, 0, OPTIM_MASTER) : weights;
    const double *m = read_doubles(run.optimizer, 0, OPTIM_MOMENT1);
    const double *v =
        read_doubles(run.optimizer, 0, storage->amsgrad ? OPTIM_MOMENT2_MAX : OPTIM_MOMENT2);
    for (int i = 0; i < COUNT; i++) {
        const double g = run_gradient(0, i);
        NEAR(p[i] / (1 - 0.1 * g / (fabs(g) + config.eps)), 1, storage->weight_error);
        NEAR(v[i] / (0.001 * g * g), 1, storage->moment_error);
        if (storage->spec.ema)
            NEAR(at(&now, E, i), 0.75 + 0.25 * p[i], 1e-6);
        if (now.moment1)
            NEAR(m[i] / (0.1 * g), 1, storage->moment_error);
    }
    release_buffers();
}

TEST(checkpoint, files_of_version_1_load) {
    for (int s = 0; s < STORAGES; s++)
        if (!storages[s].is_of_version_2)
            check_sample(1, &storages[s]);
}

TEST(checkpoint, files_of_version_2_load) {
    for (int s = 0; s < STORAGES; s++)
        if (storages[s].spec.moment2_format == OPTIM_FORMAT_8BIT || storages[s].is_of_version_2)
            check_sample(2, &storages[s]);
}

/* Between them, these name every format. */
static bool has_sample_of_version_3(const struct storage *storage) {
    return storage->spec.dtype == OPTIM_BF16;
}

TEST(checkpoint, files_of_version_3_load) {
    for (int s = 0; s < STORAGES; s++)
        if (has_sample_of_version_3(&storages[s]))
            check_sample(3, &storages[s]);
}

/* Each row of the tensor "w" has one average. */
static void expect_averages(const char *path, struct spec spec, const double wanted[3]) {
    optim_config config = base_config();
    config.ema_decay = 0.5;
    optim_optimizer *optimizer = test_optimizer(config);
    add_owned(optimizer, named("w", spec));
    OK(optim_load(optimizer, &LOADING(.path = path, .weights = true)));
    const double *values = read_doubles(optimizer, 0, OPTIM_EMA);
    for (int64_t i = 0; i < spec.count; i++)
        NEAR(values[i], wanted[i * 3 / spec.count], 1e-6);
}

/* Row 0 has had three steps, row 1 only the first, and row 2 none. */
TEST(checkpoint, lagging_averages_in_a_file_of_version_3_load) {
    expect_averages(FOLDER "v3_lazy_ema.safetensors",
                    (struct spec){12, .sparsity = OPTIM_SPARSE_LAZY, .row_width = 4},
                    (double[]){0.7875, 0.9125, 1});
}

/* Release 0.2.0 wrote it, with weights of 1. */
TEST(checkpoint, an_average_of_zero_in_a_file_of_version_2_stays_zero) {
    expect_averages(FOLDER "v2_zero_ema.safetensors", (struct spec){.count = 3},
                    (double[]){0, 0.5, 0});
}

/* tests/traces/torch_checkpoint.py says what it holds. */
TEST(checkpoint, a_file_of_pytorchs_state_loads) {
    static const char *const names[] = {"float32", "float64", "float16", "bfloat16"};
    static const double errors[] = {1e-6, 1e-6, 0x1p-8, 0x1p-5};
    optim_config config = base_config();
    config.amsgrad = true;
    optim_optimizer *optimizer = test_optimizer(config);
    for (int id = 0; id < LENGTH(names); id++) {
        const optim_tensor tensor = named(names[id], (struct spec){.count = 6});
        OK(optim_add(optimizer, &tensor, NULL));
    }
    OK(optim_load(optimizer, &LOADING(.path = FOLDER "torch.safetensors", .weights = true)));
    for (int id = 0; id < LENGTH(names); id++) {
        const optim_tensor now = described(optimizer, id);
        EXPECT(steps_of(&now) == 2);
        ALL_NEAR(&now, P, 0.8, errors[id]);
        for (int i = 0; i < 6; i++) {
            NEAR(at(&now, M, i) / (0.19 * (i + 1)), 1, errors[id]);
            NEAR(at(&now, V, i) / (0.001999 * (i + 1) * (i + 1)), 1, errors[id]);
            EXPECT(at(&now, VMAX, i) == at(&now, V, i));
        }
    }
}
