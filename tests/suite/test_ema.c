/* The moving average of the weights. */
#include "support/checkpoints.h"
#include "support/numbers.h"

static optim_config averaging(double decay) {
    optim_config config = base_config();
    config.ema_decay = decay;
    return config;
}

static void expect_ema(optim_optimizer *optimizer, int64_t id, double wanted) {
    const int64_t count = described(optimizer, id).count;
    const double *values = read_doubles(optimizer, id, OPTIM_EMA);
    for (int64_t i = 0; i < count; i++)
        NEAR(values[i], wanted, 1e-5);
}

/* The weights go 1, 0.9, 0.8. The longest tensor has many tiles, spans and staged pieces. */
TEST(ema, starts_as_the_weights_and_follows_them_at_full_precision) {
    for (int offload = 0; offload < 2; offload++) {
        EACH_DTYPE () {
            optim_config config = averaging(0.75);
            config.offload = offload;
            optim_optimizer *optimizer = test_optimizer(config);
            add_owned(optimizer, TENSOR(dtype == OPTIM_BF16 ? 100003 : 1031, dtype));
            expect_ema(optimizer, 0, 1);
            OK(optim_step(optimizer));
            expect_ema(optimizer, 0, 0.975);
            OK(optim_step(optimizer));
            expect_ema(optimizer, 0, 0.93125);
            release_buffers();
        }
    }
}

TEST(ema, takes_memory_only_while_it_is_on_and_then_starts_from_the_master) {
    optim_optimizer *optimizer = test_optimizer(averaging(0));
    add_owned(optimizer, TENSOR(100, OPTIM_BF16, .master_format = OPTIM_MASTER_SPLIT16));
    OK(optim_step(optimizer));
    EXPECT(memory_of(optimizer).ema == 0 && !described(optimizer, 0).ema);
    REFUSED(optim_read_state(optimizer, 0, OPTIM_EMA, 0, 1, &(float){0}), OPTIM_ERROR_NOT_FOUND,
            "it has no ema");
    REFUSED(optim_restart_ema(optimizer, 0), OPTIM_ERROR_NOT_FOUND, "it has no ema");
    REFUSED(optim_use_ema(optimizer, true), OPTIM_ERROR_NOT_FOUND, "no group has an ema_decay");

    optim_config config = averaging(0.5);
    OK(optim_set_config(optimizer, 0, &config));
    EXPECT(memory_of(optimizer).ema == 400);
    expect_ema(optimizer, 0, 0.9);
    config.ema_decay = 0.25;
    OK(optim_set_config(optimizer, 0, &config));
    OK(optim_step(optimizer));
    expect_ema(optimizer, 0, 0.825);

    config.ema_decay = 1;
    REFUSED(optim_set_config(optimizer, 0, &config), OPTIM_ERROR_INVALID, "ema_decay is 1");
    config.ema_decay = 0;
    OK(optim_set_config(optimizer, 0, &config));
    EXPECT(memory_of(optimizer).ema == 0);
}

TEST(ema, stands_in_for_the_weights_and_the_run_goes_on_with_the_same_bits) {
    for (int s = 0; s < STORAGES; s++) {
        struct storage storage = storages[s];
        storage.spec.ema = true;
        set_scene("%s", storage.name);
        struct run plain = begin_run(NULL, &storage, 64), run = begin_run(NULL, &storage, 64);
        advance(&plain, 0, 4);
        advance(&run, 0, 2);
        const optim_tensor now = described(run.optimizer, 0);
        const double *averages = read_doubles(run.optimizer, 0, OPTIM_EMA);
        OK(optim_use_ema(run.optimizer, true));
        OK(optim_use_ema(run.optimizer, true));
        for (int i = 0; i < now.count; i++)
            EXPECT(at(&now, P, i) == rounded_to(now.dtype, averages[i]));
        OK(optim_use_ema(run.optimizer, false));
        OK(optim_use_ema(run.optimizer, false));
        advance(&run, 2, 4);
        EXPECT(fingerprint(run.optimizer) == fingerprint(plain.optimizer));
        release_buffers();
    }
}

TEST(ema, in_the_place_of_the_weights_cannot_be_trained_or_saved_and_outlives_the_optimizer) {
    struct allocations allocations = {0};
    struct tape tape = {0};
    optim_optimizer *optimizer = make_counted_optimizer(&allocations, averaging(0.5));
    const optim_tensor tensor = without_state(TENSOR(9, OPTIM_F16));
    OK(optim_add(optimizer, &tensor, NULL));
    OK(optim_step(optimizer));
    OK(SAVE(optimizer, &tape, .weights = true));

    allocations.failing_call = allocations.calls + 1;
    REFUSED(optim_use_ema(optimizer, true), OPTIM_ERROR_OUT_OF_MEMORY, "");
    ALL_NEAR(&tensor, P, 0.9, 1e-3);
    OK(optim_use_ema(optimizer, true));
#define REFUSED_MEANWHILE(call) REFUSED(call, OPTIM_ERROR_INVALID, "the weights are their averages")
    REFUSED_MEANWHILE(optim_step(optimizer));
    REFUSED_MEANWHILE(LOAD(optimizer, &tape, .weights = true));
    REFUSED_MEANWHILE(SAVE(optimizer, &tape, .weights = true));
    REFUSED_MEANWHILE(optim_remove(optimizer, 0));
    REFUSED_MEANWHILE(optim_restart_ema(optimizer, 0));
    REFUSED_MEANWHILE(optim_refresh_master(optimizer, 0));
    REFUSED_MEANWHILE(optim_write_state(optimizer, 0, OPTIM_MASTER, 0, 1, &(float){0}));
    OK(optim_destroy(optimizer));
    ALL_NEAR(&tensor, P, 0.95, 1e-3);
    EXPECT(allocations.bytes == 0);
}

TEST(ema, gives_the_trained_weights_back_where_the_tensor_has_moved_meanwhile) {
    optim_optimizer *optimizer = test_optimizer(averaging(0.5));
    const optim_tensor first = without_state(TENSOR(9, OPTIM_F32));
    const optim_tensor second = without_state(TENSOR(9, OPTIM_F32));
    const optim_tensor moved = TENSOR(9, OPTIM_F32);
    OK(optim_add(optimizer, &first, NULL));
    OK(optim_add(optimizer, &second, NULL));
    OK(optim_step(optimizer));
    OK(optim_use_ema(optimizer, true));

    OK(optim_set_data(optimizer, 0, second.data));
    REFUSED(optim_use_ema(optimizer, false), OPTIM_ERROR_OVERLAP, "overlaps data");
    ALL_NEAR(&second, P, 0.95, 1e-6);
    OK(optim_set_data(optimizer, 0, moved.data));
    OK(optim_use_ema(optimizer, false));
    ALL_NEAR(&first, P, 0.95, 1e-6);
    ALL_NEAR(&moved, P, 0.9, 1e-6);
    ALL_NEAR(&second, P, 0.9, 1e-6);
}

TEST(ema, that_a_file_lacks_starts_as_the_loaded_weights_and_one_that_it_has_is_not_dropped) {
    struct tape tape = {0};
    optim_optimizer *without = test_optimizer(averaging(0)), *with = test_optimizer(averaging(0.5));
    add_owned(without, TENSOR(5, OPTIM_BF16));
    add_owned(with, TENSOR(5, OPTIM_BF16));
    OK(optim_step(without));
    OK(SAVE(without, &tape, .weights = true));
    OK(LOAD(with, &tape, .weights = true));
    expect_ema(with, 0, 0.9);
    OK(optim_step(with));
    expect_ema(with, 0, 0.85);

    OK(SAVE(with, &tape, .weights = true));
    REFUSED(LOAD(without, &tape, .weights = true), OPTIM_ERROR_MISMATCH,
            "has ema_decay only in the file");
}

/* Long enough for every backend's fastest loop, with a part of it that is neither end. */
enum { LONG = 2048, MIDDLE = 1100 };

TEST(ema, in_a_zeroed_buffer_starts_from_the_weights_at_any_step_count) {
    EACH_ROUTE ()
        EACH_DTYPE () {
            optim_config config = averaging(0.75);
            optim_tensor tensor = TENSOR(LONG, dtype, .ema = true);
            struct trial trial = begin_trial(route, &config, 1, &tensor, 1);
            for (int time = 0; time < (route == OBJECT ? 1 : 2); time++) {
                fill(&tensor, P, 3);
                fill(&tensor, E, 0);
                take_steps(&trial, 1);
                ALL_NEAR(&tensor, E, 2.975, 1e-5);
            }
            release_buffers();
        }
}

TEST(ema, that_is_zeroed_in_the_middle_of_a_run_and_of_its_buffer_starts_an_update_late) {
    for (enum route route = DENSE; route <= PLAN; route++) {
        optim_config config = averaging(0.75);
        optim_tensor tensor = TENSOR(LONG, .ema = true);
        struct trial trial = begin_trial(route, &config, 1, &tensor, 1);
        put_at(&tensor, P, MIDDLE + 1, 0);
        put_at(&tensor, E, MIDDLE + 1, 0);
        take_steps(&trial, 1);
        NEAR(at(&tensor, E, MIDDLE + 1), -0.025, 1e-6);
        put_at(&tensor, E, MIDDLE, 0);
        take_steps(&trial, 1);
        NEAR(at(&tensor, E, MIDDLE), 0.8, 1e-6);
    }
}

TEST(ema, that_is_truly_zero_does_not_start_again) {
    optim_optimizer *optimizer = test_optimizer(averaging(0.5));
    const optim_tensor tensor = TENSOR(LONG);
    add_owned(optimizer, tensor);
    OK(optim_set_lr(optimizer, 0, 0));
    OK(optim_step(optimizer));
    fill(&tensor, P, -1);
    for (int step = 0; step < 2; step++) {
        OK(optim_step(optimizer));
        expect_ema(optimizer, 0, -0.5 * step);
    }
    OK(optim_write_state(optimizer, 0, OPTIM_EMA, 0, LONG, make_scratch(sizeof(float[LONG]))));
    expect_ema(optimizer, 0, 0);
    OK(optim_step(optimizer));
    expect_ema(optimizer, 0, -0.5);
}

/* Step 0 is skipped, and the weights are set after it. The average starts at step 1. */
static void expect_start_at(optim_optimizer *optimizer, int64_t id, int64_t index) {
    const optim_tensor now = described(optimizer, id);
    OK(optim_set_lr(optimizer, 0, 0.1));
    OK(optim_set_step_options(optimizer, &OPTIONS(.skip = make_copy(&(int32_t){1}, 4))));
    OK(optim_step(optimizer));
    put_at(&now, P, index, 7);
    OK(optim_set_step_options(optimizer, NULL));
    OK(optim_step(optimizer));
    NEAR(read_doubles(optimizer, id, OPTIM_EMA)[index], (7 + at(&now, P, index)) / 2, 1e-5);
    EXPECT(at(&now, P, index) < 6.99);
}

TEST(ema, starts_from_what_the_first_real_step_finds_after_an_add_a_resize_or_a_load) {
    struct tape tape = {0};
    optim_optimizer *without = test_optimizer(averaging(0)), *with = test_optimizer(averaging(0.5));
    add_owned(without, TENSOR(LONG));
    add_owned(with, TENSOR(LONG));
    expect_start_at(with, 0, MIDDLE);

    OK(optim_step(without));
    OK(SAVE(without, &tape, .weights = true));
    for (int weights_only = 0; weights_only < 2; weights_only++) {
        OK(LOAD(with, &tape, .weights_only = weights_only));
        expect_start_at(with, 0, MIDDLE);
    }

    int64_t sources[LONG] = {[MIDDLE] = -1};
    const optim_tensor fresh = TENSOR(LONG);
    OK(optim_resize(with, 0,
                    &(optim_new_rows){OPTIM_NEW_ROWS_INIT, .data = fresh.data, .grad = fresh.grad,
                                      .row_count = LONG, .row_width = 1,
                                      .sources = make_copy(sources, sizeof sources)}));
    expect_start_at(with, 0, MIDDLE);

    const optim_tensor own = TENSOR(LONG, .ema = true);
    put_at(&own, E, MIDDLE, 0);
    OK(optim_add(with, &own, NULL));
    expect_start_at(with, 1, MIDDLE);
}

TEST(ema, of_an_idle_tensor_moves_once_a_step_though_nothing_ends_the_phases) {
    optim_optimizer *optimizer = test_optimizer(averaging(0.5));
    for (int id = 0; id < 3; id++)
        add_owned(optimizer, TENSOR(3));
    OK(optim_step(optimizer));
    for (int64_t call = 0; call < 5; call++)
        OK(optim_apply(optimizer, &(int64_t){call % 2}, 1, NULL));
    expect_ema(optimizer, 2, 0.9 + 0.05 / 4);
    for (int times = 0; times < 2; times++)
        OK(optim_finish(optimizer));
    expect_ema(optimizer, 2, 0.9 + 0.05 / 8);
}

/* One step of rows 0 and 1, and then `steps` of row 0 alone. Row 2 is never listed. */
static optim_optimizer *with_a_row_behind(int64_t width, int steps) {
    optim_optimizer *optimizer = test_optimizer(averaging(0.5));
    optim_tensor table =
        named("w", (struct spec){3 * width, .sparsity = OPTIM_SPARSE_LAZY, .row_width = width});
    OK(optim_add(optimizer, &table, NULL));
    for (int step = 0; step <= steps; step++) {
        give_rows(&table, OPTIM_INDEX_I64, (int64_t[]){0, 1}, step ? 1 : 2,
                  make_scratch((size_t)width * sizeof(double[2])));
        fill(&table, G, 1);
        OK(optim_set_rows(optimizer, 0, table.rows));
        OK(optim_step(optimizer));
    }
    return optimizer;
}

TEST(ema, of_a_lazy_table_leaves_the_bytes_of_unlisted_rows_alone) {
    optim_optimizer *optimizer = with_a_row_behind(4, 2);
    const optim_tensor now = described(optimizer, 0);
    const double *values = read_doubles(optimizer, 0, OPTIM_EMA);
    NEAR(at(&now, E, 4), 0.95, 1e-6);
    NEAR(values[4], 0.9125, 1e-6);
    EXPECT(at(&now, E, 8) == 0 && values[8] == 1);

    OK(optim_write_state(optimizer, 0, OPTIM_EMA, 5, 1, &(float){2.9F}));
    OK(optim_step(optimizer));
    values = read_doubles(optimizer, 0, OPTIM_EMA);
    NEAR(values[4], 0.90625, 1e-6);
    NEAR(values[5], 1.9, 1e-6);
}

TEST(ema, of_rows_that_are_behind_is_right_after_a_resize_and_in_a_tensor_without_stamps) {
    enum { WIDTH = 1500 }; /* so that rows and pieces do not line up */
    struct tape tape = {0};
    optim_optimizer *optimizer = with_a_row_behind(WIDTH, 2);
    const double *wanted = read_doubles(optimizer, 0, OPTIM_EMA);
    OK(SAVE(optimizer, &tape, .weights = true));
    for (int is_lazy = 0; is_lazy < 2; is_lazy++) {
        optim_optimizer *other = test_optimizer(averaging(0.5));
        optim_tensor tensor =
            TENSOR(3 * (int64_t)WIDTH, .ema = true, .row_width = is_lazy ? WIDTH : 0,
                   .sparsity = is_lazy ? OPTIM_SPARSE_LAZY : OPTIM_DENSE);
        tensor.name = "w";
        OK(optim_add(other, &tensor, NULL));
        OK(LOAD(other, &tape, .weights = true));
        EXPECT(same_bytes(read_doubles(other, 0, OPTIM_EMA), wanted, sizeof(double[3 * WIDTH])));
    }
    OK(optim_resize(optimizer, 0,
                    &(optim_new_rows){OPTIM_NEW_ROWS_INIT, .data = TENSOR(WIDTH).data,
                                      .row_count = 1, .copy_weights = true,
                                      .sources = make_copy(&(int64_t){1}, sizeof(int64_t))}));
    expect_ema(optimizer, 0, 0.9125);
}
