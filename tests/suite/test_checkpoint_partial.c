/* Loading a part of a checkpoint: the weights alone, what matches, or fewer rows. */
#include <stdio.h>

#include "support/checkpoints.h"

enum { LIST_BYTES = 2048 };

static void list_it(void *user, const char *name, const char *reason) {
    char *list = user;
    snprintf(list + strlen(list), LIST_BYTES - strlen(list), "[%s] %s\n", name, reason);
}

static int lines_in(const char *list) {
    int lines = 0;
    for (; *list; list++)
        lines += *list == '\n';
    return lines;
}

static int64_t add_named(optim_optimizer *optimizer, const char *name, struct spec spec) {
    return add_owned(optimizer, named(name, spec));
}

TEST(partial_loads, of_weights_alone_bring_the_master_and_leave_state_and_settings) {
    for (int s = 0; s < STORAGES; s++) {
        struct tape tape = {0};
        char list[LIST_BYTES] = "";
        set_scene("%s", storages[s].name);
        struct run saved = begin_run(NULL, &storages[s], 32),
                   run = begin_run(NULL, &storages[s], 32);
        advance(&saved, 0, 3);
        OK(SAVE(saved.optimizer, &tape, .weights = true));
        advance(&run, 0, 1);
        OK(optim_set_lr_multiplier(run.optimizer, 0.5));
        const optim_tensor wanted = described(saved.optimizer, 0),
                           now = described(run.optimizer, 0);
        const double v = at(&now, V, 0);
        double multiplier = 0;
        OK(LOAD(run.optimizer, &tape, .weights_only = true, .on_left_out = list_it,
                .left_out_user = list));
        OK(optim_get_lr_multiplier(run.optimizer, &multiplier));
        EXPECT(steps_of(&now) == 1 && at(&now, V, 0) == v && multiplier == 0.5 && !*list);
        for (int i = 0; i < now.count; i++) {
            EXPECT(at(&now, P, i) == at(&wanted, P, i));
            EXPECT(!now.master || at(&now, W, i) == at(&wanted, W, i));
            EXPECT(!now.ema || read_doubles(run.optimizer, 0, OPTIM_EMA)[i] == at(&now, W, i));
        }
        OK(SAVE(saved.optimizer, &tape, .weights = false));
        REFUSED(LOAD(run.optimizer, &tape, .weights_only = true), OPTIM_ERROR_MISMATCH,
                "the file lacks its weights");
        release_buffers();
    }
}

TEST(partial_loads, of_what_matches_list_all_that_is_left_out_on_either_side) {
    struct tape tape = {0};
    char list[LIST_BYTES] = "";
    const optim_config config = base_config();
    optim_optimizer *saved = test_optimizer(config), *optimizer = test_optimizer(config);
    add_named(saved, "body", (struct spec){.count = 4});
    add_named(saved, "head", (struct spec){.count = 5});
    add_named(saved, "gone", (struct spec){.count = 2});
    OK(optim_step(saved));
    OK(SAVE(saved, &tape, .weights = true));
    OK(optim_add_group(optimizer, &config, NULL));
    add_named(optimizer, "head", (struct spec){.count = 3});
    add_named(optimizer, "body", (struct spec){.count = 4});
    add_named(optimizer, "new", (struct spec){.count = 2, .group = 1});
    OK(optim_step(optimizer));
    OK(optim_step(optimizer));
    OK(optim_set_lr_multiplier(optimizer, 0.5));

    REFUSED(LOAD(optimizer, &tape, .weights = true, .on_left_out = list_it, .left_out_user = list),
            OPTIM_ERROR_MISMATCH, "the file lacks group 1");
    tape.bytes[tape.length - 1] ^= 1;
    REFUSED(LOAD(optimizer, &tape, .partial = true), OPTIM_ERROR_BAD_FILE, "");
    tape.bytes[tape.length - 1] ^= 1;
    EXPECT(!*list);
    OK(LOAD(optimizer, &tape, .weights = true, .partial = true, .on_left_out = list_it,
            .left_out_user = list));
    for (int id = 0; id < 3; id++) {
        const optim_tensor now = described(optimizer, id);
        ALL_NEAR(&now, P, id == 1 ? 0.9 : 0.8, 1e-6);
        EXPECT(steps_of(&now) == (id == 1 ? 1 : 2));
    }
    EXPECT(strstr(list, "[group 1] the file lacks group 1"));
    EXPECT(strstr(list, "[head] its count is 3, but 5 in the file\n"));
    EXPECT(strstr(list, "[new] it is missing from the file"));
    EXPECT(strstr(list, "[gone] it is in the file") && strstr(list, "[gone.exp_avg_sq] "));
    double multiplier = 0;
    OK(optim_get_lr_multiplier(optimizer, &multiplier));
    EXPECT(lines_in(list) == 3 + 4 && multiplier == 0.5);
}

TEST(partial_loads, are_refused_if_no_tensor_matches) {
    struct tape tape = {0};
    optim_optimizer *saved = test_optimizer(base_config());
    optim_optimizer *optimizer = test_optimizer(base_config());
    add_named(saved, "model.w", (struct spec){.count = 4});
    add_named(optimizer, "w", (struct spec){.count = 4});
    OK(optim_set_lr(saved, 0, 7));
    OK(SAVE(saved, &tape, .weights = true));
    const uint64_t before = fingerprint(optimizer);
    REFUSED(LOAD(optimizer, &tape, .partial = true), OPTIM_ERROR_MISMATCH,
            "no tensor matches: tensor 0 \"w\": it is missing from the file");
    REFUSED(LOAD(optimizer, &tape, .partial = true, .weights_only = true), OPTIM_ERROR_MISMATCH,
            "no tensor matches");
    EXPECT(fingerprint(optimizer) == before);
}

static void load_grown(const struct storage *from, const struct storage *into) {
    enum { OLD = 3 * ROW_WIDTH, NEW = 5 * ROW_WIDTH };
    struct tape tape = {0};
    const int64_t count = from->spec.sparsity ? OLD : OLD - 2; /* which ends within a block */
    struct run saved = begin_run(NULL, from, count), twin = begin_run(NULL, into, count);
    struct run run = begin_run(NULL, into, NEW);
    advance(&saved, 0, 3);
    advance(&run, 0, 2);
    OK(SAVE(saved.optimizer, &tape, .weights = true));
    REFUSED(LOAD(run.optimizer, &tape, .weights = true), OPTIM_ERROR_MISMATCH, "allow_growth");
    fill(&run.tensor, P, 2);
    OK(LOAD(run.optimizer, &tape, .weights = true, .allow_growth = true));
    OK(LOAD(twin.optimizer, &tape, .weights = true));
    const optim_tensor now = described(run.optimizer, 0), wanted = described(twin.optimizer, 0);
    for (enum part part = P; part < ALL_PARTS; part++) {
        const bool is_weight = part == P || (part == W && is_compact(&now, W));
        for (int i = 0; part != G && part_of(&now, part) && i < NEW; i++)
            EXPECT(at(&now, part, i) == (i < count ? at(&wanted, part, i) : 2 * is_weight));
    }
    EXPECT(steps_of(&now) == 3 &&
           (!now.ema || read_doubles(run.optimizer, 0, OPTIM_EMA)[NEW - 1] == 2));
    EXPECT(!now.row_steps || (row_steps_of(&now, 0) == 3 && row_steps_of(&now, 4) == 0));

    OK(SAVE(run.optimizer, &tape, .weights = true));
    REFUSED(LOAD(twin.optimizer, &tape, .allow_growth = true), OPTIM_ERROR_MISMATCH, "its count");
    release_buffers();
}

TEST(partial_loads, of_fewer_rows_start_the_others_afresh_in_every_format) {
    for (int s = 0; s < STORAGES; s++) {
        set_scene("%s", storages[s].name);
        load_grown(&storages[s], &storages[s]);
        if (!storages[s].amsgrad && !storages[s].spec.sparsity &&
            storages[s].spec.dtype != OPTIM_F32)
            load_grown(&storages[0], &storages[s]);
    }
}

TEST(partial_loads, keep_the_state_of_a_frozen_tensor_that_the_file_lacks) {
    struct tape tape = {0};
    char list[LIST_BYTES] = "";
    optim_optimizer *optimizer = test_optimizer(base_config());
    add_named(optimizer, "saved", (struct spec){.count = 4});
    OK(SAVE(optimizer, &tape, .weights = false));
    const int64_t id = add_named(optimizer, "later", (struct spec){.count = 4});
    OK(optim_step(optimizer));
    OK(optim_set_frozen(optimizer, id, true));
    OK(LOAD(optimizer, &tape, .partial = true, .on_left_out = list_it, .left_out_user = list));
    const optim_tensor now = described(optimizer, id);
    EXPECT(steps_of(&now) == 1 && at(&now, M, 0) != 0 && strstr(list, "[later] it is missing"));
}

TEST(partial_loads, that_break_off_are_mended_by_the_same_part_and_by_no_smaller_one) {
    struct tape both = {0}, first = {0};
    optim_optimizer *optimizer = test_optimizer(base_config());
    add_named(optimizer, "first", (struct spec){.count = 4});
    OK(SAVE(optimizer, &first, .weights = true));
    add_named(optimizer, "second", (struct spec){.count = 4});
    OK(SAVE(optimizer, &both, .weights = true));
    for (int weights_only = 0; weights_only < 2; weights_only++) {
        const optim_load_options options =
            LOADING(.weights = true, .partial = true, .weights_only = weights_only);
        OK(load_tape(optimizer, &both, options));
        both.failing_call = both.calls;
        REFUSED(load_tape(optimizer, &both, options), OPTIM_ERROR_PARTLY_LOADED, "only partly");
        both.failing_call = 0;
        REFUSED(load_tape(optimizer, &first, options), OPTIM_ERROR_PARTLY_LOADED, "the same part");
        if (!weights_only)
            REFUSED(LOAD(optimizer, &both, .weights_only = true), OPTIM_ERROR_PARTLY_LOADED, "");
        OK(load_tape(optimizer, &both, options));
        OK(optim_step(optimizer));
    }
}

/* One tensor, with a shape if it is dense and has a width, after a step of it. */
static optim_optimizer *with_rows(int64_t count, int64_t width, optim_sparsity sparsity) {
    optim_optimizer *optimizer = test_optimizer(base_config());
    optim_tensor tensor = named(
        "w",
        (struct spec){.count = count, .sparsity = sparsity, .row_width = sparsity ? width : 0});
    const int64_t shape[] = {width ? count / width : 0, width};
    tensor.shape = width && !sparsity ? shape : NULL;
    tensor.dims = tensor.shape ? 2 : 0;
    add_owned(optimizer, tensor);
    OK(optim_step(optimizer));
    return optimizer;
}

TEST(partial_loads, and_whole_ones_never_cut_a_files_rows_into_others) {
    struct tape tape = {0};
    for (int pair = 0; pair < 9; pair++) {
        optim_optimizer *saved = with_rows(12, 4, (optim_sparsity)(pair % 3));
        OK(SAVE(saved, &tape, .weights = pair % 2));
        for (int64_t count = 12; count <= 24; count += 12)
            for (int64_t width = 2; width <= 6; width += 2) {
                optim_optimizer *optimizer = with_rows(count, width, (optim_sparsity)(pair / 3));
                const uint64_t before = fingerprint(optimizer);
                set_scene("pair %d, %d in rows of %d", pair, (int)count, (int)width);
                REFUSED(LOAD(optimizer, &tape, .weights = pair % 2, .allow_growth = count > 12),
                        width == 4 ? OPTIM_OK : OPTIM_ERROR_MISMATCH, pair ? "" : "another shape");
                EXPECT(width == 4 || fingerprint(optimizer) == before);
            }
    }
}

TEST(partial_loads, of_fewer_rows_need_the_tensors_shape_unless_the_file_has_no_entry) {
    struct tape tape = {0};
    for (int frozen = 0; frozen < 2; frozen++) {
        optim_optimizer *saved = test_optimizer(base_config()),
                        *flat = with_rows(24, 0, OPTIM_DENSE);
        optim_tensor tensor = named("w", (struct spec){.count = 12});
        tensor.shape = (const int64_t[]){4, 3};
        tensor.dims = 2;
        tensor.frozen = frozen;
        add_owned(saved, tensor);
        OK(SAVE(saved, &tape, .weights = false));
        if (frozen)
            OK(LOAD(flat, &tape, .allow_growth = true));
        else
            REFUSED(LOAD(flat, &tape, .allow_growth = true), OPTIM_ERROR_MISMATCH,
                    "give the tensor's shape");
    }
}

/* In one of the four ways in which a run can have come to rest. */
static void save_finished_run(struct tape *tape, int way) {
    optim_optimizer *saved = with_rows(12, 4, OPTIM_DENSE);
    OK(optim_set_lr_multiplier(saved, way == 0 ? 0 : 1));
    OK(optim_set_lr(saved, 0, way == 1 ? 0 : 0.1));
    OK(optim_set_lr_scale(saved, 0, way == 2 ? 0 : 1));
    OK(optim_set_frozen(saved, 0, way == 3));
    OK(SAVE(saved, tape, .weights = true));
}

TEST(partial_loads, with_a_new_head_or_new_rows_train_though_the_saved_run_had_come_to_rest) {
    struct tape tape = {0};
    for (int way = 0; way < 4; way++) {
        save_finished_run(&tape, way);
        for (int grows = 0; grows < 2; grows++) {
            optim_optimizer *optimizer = with_rows(grows ? 16 : 12, 4, OPTIM_DENSE);
            const int64_t last =
                grows ? 0 : add_named(optimizer, "head", (struct spec){.count = 2});
            OK(LOAD(optimizer, &tape, .weights = true, .partial = !grows, .allow_growth = grows));
            OK(optim_step(optimizer));
            const optim_tensor body = described(optimizer, 0), added = described(optimizer, last);
            NEAR(at(&body, P, 0), 0.8, 1e-6);
            EXPECT(at(&added, P, added.count - 1) < (grows ? 0.85 : 0.95));
        }
    }
}
