/* What a checkpoint brings back, and into which optimizers. */
#include <float.h>

#include "support/checkpoints.h"

static optim_optimizer *with_tensors(optim_config config, const optim_tensor *tensors, int count) {
    optim_optimizer *optimizer = test_optimizer(config);
    for (int i = 0; i < count; i++)
        OK(optim_add(optimizer, &tensors[i], NULL));
    return optimizer;
}

static double state_at(const struct run *run, optim_state state, int64_t i) {
    double wide = 0;
    float narrow = 0;
    const bool f64 = run->tensor.dtype == OPTIM_F64;
    OK(optim_read_state(run->optimizer, 0, state, i, 1, f64 ? (void *)&wide : &narrow));
    return f64 ? wide : (double)narrow;
}

static double weight_at(const struct run *run, int64_t i) {
    return described(run->optimizer, 0).master ? state_at(run, OPTIM_MASTER, i)
                                               : at(&run->tensor, P, i);
}

TEST(checkpoint, three_steps_a_load_and_three_more_give_the_bits_of_six) {
    for (int s = 0; s < STORAGES; s++) {
        set_scene("%s", storages[s].name);
        const int64_t count = storages[s].spec.sparsity ? 48 : 42;
        struct run whole = begin_run(NULL, &storages[s], count);
        struct run resumed = begin_run(NULL, &storages[s], count);
        struct tape tape = {0};
        optim_config config = base_config();
        OK(optim_get_config(whole.optimizer, 0, &config));
        config.seed = UINT64_MAX;
        config.lr = 0.1 / 3;
        OK(optim_set_config(whole.optimizer, 0, &config));
        OK(optim_set_lr_scale(whole.optimizer, 0, 0.7));
        OK(optim_set_loss_scaling(whole.optimizer, &(optim_loss_scaling){sizeof(optim_loss_scaling),
                                                                         3, 1.5, 0.25, 2, 0}));
        OK(optim_set_loss_scaling(resumed.optimizer,
                                  &(optim_loss_scaling)OPTIM_LOSS_SCALING_DEFAULTS));
        advance(&whole, 0, 3);
        advance(&resumed, 8, 9);
        OK(SAVE(whole.optimizer, &tape, .weights = true));
        OK(LOAD(resumed.optimizer, &tape, .weights = true));
        advance(&whole, 3, 6);
        advance(&resumed, 3, 6);
        EXPECT(fingerprint(resumed.optimizer) == fingerprint(whole.optimizer));
    }
}

TEST(checkpoint, a_file_loads_into_other_formats) {
    enum { COUNT = 2070 };
    static const int pairs[][2] = {{0, 1}, {1, 0}, {0, 5}, {5, 0}, {4, 3},  {3, 4}, {2, 4},
                                   {6, 1}, {4, 5}, {5, 3}, {4, 7}, {10, 3}, {10, 4}};
    for (int p = 0; p < LENGTH(pairs); p++) {
        const struct storage *from = &storages[pairs[p][0]], *to = &storages[pairs[p][1]];
        set_scene("%s to %s", from->name, to->name);
        struct run saved = begin_run(NULL, from, COUNT), loaded = begin_run(NULL, to, COUNT);
        struct tape tape = {0};
        advance(&saved, 0, 2);
        OK(SAVE(saved.optimizer, &tape, .weights = true));
        OK(LOAD(loaded.optimizer, &tape, .weights = true, .keep_hyperparameters = true,
                .maximum_from_moment2 = true));
        for (int64_t i = 0; i < COUNT; i += i < 2000 ? 501 : 11) {
            NEAR(weight_at(&loaded, i), weight_at(&saved, i), to->weight_error);
            for (optim_state state = OPTIM_MOMENT1; state <= OPTIM_MOMENT2; state++)
                NEAR(state_at(&loaded, state, i) / state_at(&saved, state, i), 1, to->moment_error);
        }
    }
}

TEST(checkpoint, a_master_joins_weights_that_the_caller_restored) {
    for (int to = 3; to <= 4; to++) {
        struct run saved = begin_run(NULL, &storages[4], 20),
                   loaded = begin_run(NULL, &storages[to], 20);
        struct tape tape = {0};
        double weights[20];
        advance(&saved, 0, 2);
        OK(SAVE(saved.optimizer, &tape, .weights = false));
        REFUSED(LOAD(loaded.optimizer, &tape, .weights = true), OPTIM_ERROR_MISMATCH,
                "lacks its weights");
        get(&saved.tensor, P, weights);
        put(&loaded.tensor, P, weights);
        OK(LOAD(loaded.optimizer, &tape, .weights = false));
        for (int i = 0; i < 20; i++)
            EXPECT(weight_at(&loaded, i) == weight_at(&saved, i));
    }
}

TEST(checkpoint, tensors_are_matched_by_any_name_and_must_keep_their_size) {
    const char *const a = "a \"q\" \\ \n\x01 \xc3\xa9 \xf0\x9f\x98\x80";
    const struct spec six = {.count = 6};
    const optim_tensor first[] = {named(a, six), named("", six), named(NULL, six),
                                  named("empty", (struct spec){0})};
    const optim_tensor swapped[] = {named("", six), named(a, six), named(NULL, six), first[3]};
    optim_optimizer *saved = with_tensors(base_config(), first, 4);
    optim_optimizer *loaded = with_tensors(base_config(), swapped, 4);
    struct tape tape = {0};
    int64_t steps = 0;
    for (int id = 0; id < 4; id++)
        OK(optim_set_step_count(saved, id, INT64_MAX - id));
    OK(SAVE(saved, &tape, .weights = true));
    OK(LOAD(loaded, &tape, .weights = true));
    for (int id = 0; id < 4; id++) {
        OK(optim_get_step_count(loaded, id, &steps));
        EXPECT(steps == INT64_MAX - (id < 2 ? 1 - id : id));
    }

    optim_tensor misfits[] = {named("", (struct spec){.count = 7}), named("other", six),
                              named("", six), named("2", six)};
    const char *const causes[] = {"count is 7, but 6", "missing", "first_element is 6",
                                  "names collide"};
    misfits[2].first_element = 6;
    OK(optim_remove(loaded, 0));
    for (int i = 0; i < LENGTH(misfits); i++) {
        int64_t id = 0;
        OK(optim_add(loaded, &misfits[i], &id));
        REFUSED(LOAD(loaded, &tape, .weights = false), OPTIM_ERROR_MISMATCH, causes[i]);
        OK(optim_remove(loaded, id));
    }
    OK(LOAD(loaded, &tape, .weights = false));
}

TEST(checkpoint, amsgrad_starts_or_stops_at_a_load_only_on_request) {
    struct run plain = begin_run(NULL, &storages[0], 6), ams = begin_run(NULL, &storages[1], 6);
    struct tape tape = {0};
    advance(&plain, 0, 1);
    OK(SAVE(plain.optimizer, &tape, .weights = false));
    EXPECT(!memmem(tape.bytes, tape.length, "max_exp", 7));
    REFUSED(LOAD(ams.optimizer, &tape, .weights = false), OPTIM_ERROR_MISMATCH,
            "maximum_from_moment2");
    OK(LOAD(ams.optimizer, &tape, .maximum_from_moment2 = true));
    EXPECT(state_at(&ams, OPTIM_MOMENT2_MAX, 5) == state_at(&plain, OPTIM_MOMENT2, 5));
    OK(SAVE(ams.optimizer, &tape, .weights = false));
    REFUSED(LOAD(plain.optimizer, &tape, .weights = false), OPTIM_ERROR_MISMATCH,
            "amsgrad only in the file");
    OK(LOAD(plain.optimizer, &tape, .keep_hyperparameters = true));
}

TEST(checkpoint, settings_come_back_exactly_unless_they_are_kept) {
    const struct spec spec = {.count = 4, .moment2_format = OPTIM_FORMAT_BF16};
    optim_tensor first[] = {named("never", spec), named("once", spec), named("thawed", spec)};
    optim_tensor second[] = {named("never", spec), named("once", spec), named("thawed", spec)};
    optim_config odd = {sizeof odd, DBL_MIN / 7, 1 - DBL_EPSILON / 2,
                        1.0 / 3,    DBL_MAX,     -0.0,
                        true,       false,       true,
                        true,       true,        .seed = 5};
    first[0].frozen = second[1].frozen = second[2].frozen = true;
    first[2].noise_key = UINT64_MAX;
    optim_optimizer *saved = with_tensors(base_config(), first, 3);
    optim_optimizer *loaded = with_tensors(base_config(), second, 3);
    optim_config config = base_config();
    struct tape tape = {0};
    OK(optim_step(saved));
    OK(optim_step(loaded));
    OK(optim_set_frozen(saved, 1, true));
    OK(optim_set_config(saved, 0, &odd));
    OK(SAVE(saved, &tape, .weights = true));

    OK(LOAD(loaded, &tape, .keep_hyperparameters = true));
    OK(optim_get_config(loaded, 0, &config));
    optim_tensor now = described(loaded, 2);
    EXPECT(config.lr == 0.1 && now.frozen && steps_of(&now) == 1);
    now = described(loaded, 0);
    EXPECT(!now.frozen && steps_of(&now) == 0 && at(&now, M, 3) == 0);

    OK(LOAD(loaded, &tape, .weights = true));
    /* So that both have state, though of zeros, for the first tensor. */
    OK(optim_set_frozen(saved, 0, false));
    OK(optim_set_frozen(saved, 0, true));
    OK(optim_step(saved));
    OK(optim_step(loaded));
    EXPECT(fingerprint(loaded) == fingerprint(saved));

    OK(optim_add_group(loaded, &config, NULL));
    REFUSED(LOAD(loaded, &tape, .weights = true), OPTIM_ERROR_MISMATCH, "lacks group 1");
}

static void count_note(void *user, const char *key, const char *value) {
    EXPECT(strcmp(key, "epoch") == 0 ? strcmp(value, "3") == 0 : strcmp(key, value) == 0);
    ++*(int *)user;
}

TEST(checkpoint, the_callers_metadata_comes_back_alone) {
    const char *const keys[] = {"epoch", "\"\t\xe2\x82\xac", ""}, *const values[] = {"3", keys[1],
                                                                                     ""};
    struct run run = begin_run(NULL, &storages[0], 2);
    struct tape tape = {0};
    int notes = 0;
    OK(SAVE(run.optimizer, &tape, .metadata_keys = keys, .metadata_values = values,
            .metadata_count = 3));
    OK(LOAD(run.optimizer, &tape, .on_metadata = count_note, .metadata_user = &notes));
    EXPECT(notes == 3);
}

TEST(checkpoint, saving_refuses_what_could_not_be_loaded) {
    static const char *const names[][2] = {{"w.step", "twice"},
                                           {"__metadata__", "twice"},
                                           {"\xc0\xaf", "not UTF-8"},
                                           {"\xed\xa0\x80", "not UTF-8"}};
    static const char *const keys[][3] = {
        {"a", "a", "twice"}, {"a", "liboptim.x", "begins with"}, {"a", NULL, "NULL"}};
    struct run run = begin_run(NULL, &storages[0], 2);
    struct tape tape = {0};
    for (int i = 0; i < LENGTH(names); i++) {
        const optim_tensor tensor = named(names[i][0], (struct spec){.count = 2});
        OK(optim_add(run.optimizer, &tensor, NULL));
        REFUSED(SAVE(run.optimizer, &tape, .weights = true), OPTIM_ERROR_INVALID, names[i][1]);
        OK(optim_remove(run.optimizer, i + 1));
    }
    for (int i = 0; i < LENGTH(keys); i++)
        REFUSED(SAVE(run.optimizer, &tape, .metadata_keys = keys[i], .metadata_values = keys[0],
                     .metadata_count = 2),
                OPTIM_ERROR_INVALID, keys[i][2]);
    REFUSED(SAVE(run.optimizer, &tape, .path = "both"), OPTIM_ERROR_INVALID, "either path or io");
    REFUSED(optim_load(run.optimizer, &LOADING(.path = NULL)), OPTIM_ERROR_INVALID,
            "either path or io");

    optim_measurement *measurement = make_buffer(sizeof *measurement, 0);
    OK(optim_set_loss_scaling(run.optimizer, &(optim_loss_scaling)OPTIM_LOSS_SCALING_DEFAULTS));
    OK(optim_apply(run.optimizer, NULL, OPTIM_ALL_TENSORS, measurement));
    REFUSED(SAVE(run.optimizer, &tape, .weights = true), OPTIM_ERROR_INVALID, "optim_finish");
    EXPECT(tape.length == 0);
}

/* It is longer than the pieces in which a load converts, and no two blocks near by share a base. */
TEST(checkpoint, each_8_bit_block_is_converted_with_its_own_base) {
    enum { FULL = 0, CODED = 5, COUNT = 4200 };
    struct run saved = begin_run(NULL, &storages[CODED], COUNT);
    struct run loaded = begin_run(NULL, &storages[FULL], COUNT);
    float wanted[COUNT], found[COUNT];
    struct tape tape = {0};
    for (int i = 0; i < COUNT; i++)
        wanted[i] = ldexpf((float)(8 + i % 8), -(i / OPTIM_BLOCK_ELEMENTS % 37));
    for (optim_state state = OPTIM_MOMENT1; state <= OPTIM_MOMENT2; state++)
        OK(optim_write_state(saved.optimizer, 0, state, 0, COUNT, wanted));
    OK(SAVE(saved.optimizer, &tape, .weights = true));
    OK(LOAD(loaded.optimizer, &tape, .weights = true));
    for (optim_state state = OPTIM_MOMENT1; state <= OPTIM_MOMENT2; state++) {
        OK(optim_read_state(loaded.optimizer, 0, state, 0, COUNT, found));
        for (int i = 0; i < COUNT; i++)
            NEAR(found[i], wanted[i], 0);
    }
}

TEST(checkpoint, a_loss_scale_resumes_under_a_shorter_interval_that_is_kept) {
    struct run saved = begin_run(NULL, storages, 2), loaded = begin_run(NULL, storages, 2);
    optim_loss_scaling scaling = {sizeof scaling, 8, 2, 0.5, 1000, 700};
    struct tape tape = {0};
    OK(optim_set_loss_scaling(saved.optimizer, &scaling));
    OK(SAVE(saved.optimizer, &tape, .weights = true));
    scaling = (optim_loss_scaling){sizeof scaling, 64, 3, 0.25, 10, 0};
    OK(optim_set_loss_scaling(loaded.optimizer, &scaling));
    OK(LOAD(loaded.optimizer, &tape, .keep_hyperparameters = true));
    advance(&loaded, 0, 1);
    OK(optim_get_loss_scaling(loaded.optimizer, &scaling));
    EXPECT(scaling.scale == 8 * 3 && scaling.good_steps == 0);
    EXPECT(scaling.backoff_factor == 0.25 && scaling.growth_interval == 10);
}
