/* What goes wrong on one rank must come out on all, and leave the run able to go on. */
#include <stdio.h>

#include "mpi/model.h"
#include "support/counting_allocator.h"

static const optim_config adam = OPTIM_ADAM_DEFAULTS;

/* Without that option, NCCL's ranks would part. */
static struct model *make_wary_model(struct recipe recipe) {
    recipe.sharding.compare_every_call = true;
    return make_model(world(), recipe);
}

static void expect_same_status_on_all_ranks(optim_status status) {
    int first = (int)status;
    MPI_Bcast(&first, 1, MPI_INT, 0, world());
    EXPECT(first == (int)status);
}

Test(set_up, fails_on_all_ranks_for_one_bad_argument) {
    optim_optimizer *optimizer = NULL;
    optim_config bad = adam;
    optim_shard_options options = {OPTIM_SHARD_OPTIONS_INIT};
    char words[64];
    snprintf(words, sizeof words, "rank %d: group 0: lr is -1", size_of(world()) - 1);
    bad.lr = -1;
    REFUSED(create_on_ranks(world(), NULL, NULL, is_last_rank() ? &bad : &adam, &optimizer),
            OPTIM_ERROR_INVALID, words);
    REFUSED(create_on_ranks(world(), NULL, NULL, &adam, is_last_rank() ? NULL : &optimizer),
            OPTIM_ERROR_INVALID, "optimizer is NULL");
    options.buckets_in_flight = is_last_rank() ? OPTIM_LANES + 1 : 0;
    REFUSED(create_on_ranks(world(), &options, NULL, &adam, &optimizer), OPTIM_ERROR_INVALID,
            "buckets_in_flight");
    REFUSED(create_on_ranks(MPI_COMM_NULL, NULL, NULL, &adam, &optimizer), OPTIM_ERROR_TRANSPORT,
            "the communicator is ");
    options = (optim_shard_options){OPTIM_SHARD_OPTIONS_INIT, .timeout_seconds = -is_last_rank()};
    REFUSED(create_on_ranks(world(), &options, NULL, &adam, &optimizer), OPTIM_ERROR_INVALID,
            "timeout_seconds is -1");
    options.timeout_seconds = 0;
    EXPECT(optimizer == NULL);
    if (is_alone())
        return;
    options.buckets_in_flight = 1 + is_last_rank();
    REFUSED(create_on_ranks(world(), &options, NULL, &adam, &optimizer), OPTIM_ERROR_MISMATCH,
            "the options of this call");
    bad.lr = is_last_rank();
    REFUSED(create_on_ranks(world(), NULL, NULL, &bad, &optimizer), OPTIM_ERROR_MISMATCH,
            "lr of group 0");
}

Test(set_up, names_what_the_ranks_disagree_on) {
    static const double twice = 2;
    static const int64_t shape[] = {5, 10};
    static const struct {
        optim_tensor odd;
        const char *words;
    } cases[] = {{{.count = 51}, "tensor 299 \"t299\": the ranks disagree on its count"},
                 {{.count = 50, .shape = shape, .dims = 2}, "shape"},
                 {{.count = 50, .name = "other"}, "its name"},
                 {{.count = 50, .dtype = OPTIM_BF16}, "its dtypes"},
                 {{.count = 50, .moment2_format = OPTIM_FORMAT_BF16}, "formats"},
                 {{.count = 50, .group = 1}, "amsgrad"},
                 {{.count = 50, .lr_scale = &twice}, "lr_scale"},
                 {{.count = 50, .frozen = true}, "frozen"}};
    static optim_tensor tensors[MOST_TENSORS];
    for (int i = tests_a_gpu() ? LENGTH(cases) - 1 : 0; i <= LENGTH(cases) && !is_alone(); i++) {
        const bool is_shorter = i == LENGTH(cases);
        for (int id = 0; id < MOST_TENSORS; id++)
            tensors[id] = (optim_tensor){.count = 50};
        if (is_last_rank() && !is_shorter)
            tensors[MOST_TENSORS - 1] = cases[i].odd;
        struct model *model =
            make_model(world(), recipe_of(tensors, MOST_TENSORS - (is_shorter && is_last_rank())));
        REFUSED(optim_prepare(model->optimizer), OPTIM_ERROR_MISMATCH,
                is_shorter ? "the number of tensors: from 299 to 300" : cases[i].words);
        free_model(model);
    }
}

/* Makes one change on the last rank, and returns words of the error. NULL is past the last. */
static const char *spoil(struct model *model, int change, optim_status *status) {
    const struct scalars *scalars = model->scalars;
    const struct {
        optim_step_options options;
        const char *words;
    } settings[] = {
        {{OPTIM_STEP_OPTIONS_INIT, .loss_scale = &scalars->loss_scale}, "loss_scale is 0"},
        {{OPTIM_STEP_OPTIONS_INIT, .loss_scale = &scalars->loss_scale},
         "disagree on the loss scale"},
        {{OPTIM_STEP_OPTIONS_INIT, .max_grad_norm = 1}, "disagree on the step options"},
        {{OPTIM_STEP_OPTIONS_INIT, .grad_multiplier = &scalars->multiplier},
         "disagree on grad_multiplier"}};
    optim_optimizer *optimizer = model->optimizer;
    const bool here = is_last_rank();
    const optim_rows rows = {OPTIM_ROWS_INIT, .indices = model->indices[13],
                             .values = model->grads[13], .count = 1};
    optim_config scheduled = model->recipe.configs[1];
    scheduled.device_lr = &scalars->lr;
    SET_SCALAR(model, loss_scale, change == 3 ? 2 : 0);
    SET_SCALAR(model, multiplier, 0.5);
    SET_SCALAR(model, lr, change == 10 && here ? NAN : (float)here);
    *status = OPTIM_ERROR_MISMATCH;
    switch (change) {
    case 0:
        *status = OPTIM_ERROR_INVALID;
        if (here)
            to_device(model->indices[13], &(int64_t){100}, sizeof(int64_t));
        OK(here ? optim_set_rows(optimizer, 13, &rows) : OPTIM_OK);
        return "indices[0] is 100, but there are 100 rows";
    case 1:
        /* Far from this rank's shard of those weights. */
        *status = OPTIM_ERROR_OVERLAP;
        OK(here ? optim_set_grad(optimizer, 1, model->tensors[0].data) : OPTIM_OK);
        return "grad overlaps data";
    case 2:
    case 3:
    case 4:
    case 5:
        *status = change == 2 ? OPTIM_ERROR_INVALID : OPTIM_ERROR_MISMATCH;
        OK(here ? optim_set_step_options(optimizer, &settings[change - 2].options) : OPTIM_OK);
        return settings[change - 2].words;
    case 6:
        OK(here ? optim_set_grad(optimizer, 3, NULL) : OPTIM_OK);
        return "\"t3\": the ranks disagree on whether it has a dense gradient";
    case 7:
        OK(here ? optim_set_lr(optimizer, 1, 0.5) : OPTIM_OK);
        return "lr of group 1";
    case 8:
        OK(here ? optim_set_step_count(optimizer, 1, 9) : OPTIM_OK);
        return "its step count";
    case 9:
    case 10:
        *status = change == 9 ? OPTIM_ERROR_MISMATCH : OPTIM_ERROR_INVALID;
        OK(optim_set_config(optimizer, 1, &scheduled));
        return change == 9 ? "disagree on device_lr" : "group 1: lr is nan";
    default:
        return NULL;
    }
}

Test(a_step, fails_on_all_ranks_and_changes_nothing) {
    const int ranks = size_of(world());
    struct model *sharded = make_wary_model(mixed_recipe());
    struct model *plain = make_model(MPI_COMM_NULL, mixed_recipe());
    step_both(sharded, plain, 0, ranks);
    for (int change = 0;; change++) {
        optim_status status;
        set_gradients(sharded, 0, ranks);
        const char *words = spoil(sharded, change, &status);
        if (!words)
            break;
        const bool only_skips = tests_a_gpu() && status == OPTIM_ERROR_INVALID;
        if (!only_skips && (!is_alone() || status != OPTIM_ERROR_MISMATCH))
            REFUSED(optim_step(sharded->optimizer), status, words);
        OK(optim_set_step_options(sharded->optimizer, NULL));
        OK(optim_set_config(sharded->optimizer, 1, &sharded->recipe.configs[1]));
        OK(optim_set_step_count(sharded->optimizer, 1, 1));
        expect_same(sharded, plain, 0);
    }
    step_both(sharded, plain, 1, ranks);
    expect_same(sharded, plain, 0);
    free_model(sharded);
    free_model(plain);
}

Test(a_step, is_refused_if_it_would_clip_a_shard_by_its_own_norm) {
    const int ranks = size_of(world());
    struct model *sharded = make_wary_model(mixed_recipe());
    optim_config config = sharded->recipe.configs[1];
    config.max_tensor_norm = 1;
    set_gradients(sharded, 0, ranks);
    OK(optim_set_config(sharded->optimizer, 1, &config));
    REFUSED(optim_step(sharded->optimizer), OPTIM_ERROR_UNSUPPORTED, "max_tensor_norm");
    OK(optim_set_config(sharded->optimizer, 1, &sharded->recipe.configs[1]));
    OK(optim_step(sharded->optimizer));
    free_model(sharded);
}

Test(ranks_out_of_step, get_errors_and_do_not_hang) {
    if (is_alone())
        return;
    struct model *model = make_wary_model(mixed_recipe());
    optim_optimizer *optimizer = model->optimizer;
    const optim_save_options save = {OPTIM_SAVE_OPTIONS_INIT, .path = scratch_path("lonely")};
    const int64_t id = is_last_rank();
    SET_SCALAR(model, measurement.squares, is_last_rank());
    set_gradients(model, 0, size_of(world()));
    REFUSED(model->rank == 0 ? optim_save(optimizer, &save) : optim_step(optimizer),
            OPTIM_ERROR_MISMATCH, "one rank called optim_step and another optim_save");
    REFUSED(optim_apply(optimizer, &id, 1, NULL), OPTIM_ERROR_MISMATCH, "the ids");
    REFUSED(optim_apply(optimizer, NULL, OPTIM_ALL_TENSORS, &model->scalars->measurement),
            OPTIM_ERROR_MISMATCH, "the measurement");
    OK(optim_step(optimizer));
    if (!is_last_rank()) {
        REFUSED(optim_step(optimizer), OPTIM_ERROR_TRANSPORT, "has destroyed its optimizer");
        REFUSED(optim_save(optimizer, &save), OPTIM_ERROR_TRANSPORT, "the ranks have aborted");
    }
    free_model(model);
}

/* Returns the first failure. One in optim_add is known to its own rank alone, which gives up. */
static optim_status live_a_life(struct model *model) {
    const struct recipe *recipe = &model->recipe;
    const optim_step_options options = {OPTIM_STEP_OPTIONS_INIT, .max_grad_norm = 1};
    const optim_save_options save = {OPTIM_SAVE_OPTIONS_INIT, .path = scratch_path("life"),
                                     .weights = true};
    const optim_load_options load = {OPTIM_LOAD_OPTIONS_INIT, .path = save.path, .weights = true};
    optim_status status =
        create_on_ranks(world(), NULL, recipe->context, &recipe->configs[0], &model->optimizer);
    if (status == OPTIM_OK)
        status = add_tensors(model);
    if (status != OPTIM_OK)
        return status;
    OK(optim_set_step_options(model->optimizer, &options));
    set_gradients(model, 0, size_of(world()));
    status = optim_step(model->optimizer);
    if (status == OPTIM_OK)
        status = optim_save(model->optimizer, &save);
    return status == OPTIM_OK ? optim_load(model->optimizer, &load) : status;
}

Test(allocations, fail_in_turn_on_one_rank_without_a_hang_or_a_leak) {
    const optim_tensor tensors[] = {{.count = 999, .group = 1},
                                    {.count = 400, .sparsity = OPTIM_SPARSE_LAZY, .row_width = 4}};
    const int failing_ranks[] = {0, size_of(world()) - 1};
    for (int i = tests_a_gpu(); i < 2; i++) {
        const bool fails_here = rank_in(world()) == failing_ranks[i];
        optim_status status = OPTIM_ERROR_OUT_OF_MEMORY;
        int64_t failing = 0;
        while (status != OPTIM_OK) {
            struct allocations allocations = {0};
            struct recipe recipe = recipe_of(tensors, LENGTH(tensors));
            OK(create_counting_context(&allocations, &recipe.context));
            failing++;
            allocations.failing_call = fails_here ? allocations.calls + failing : 0;
            struct model *model = make_buffers(rank_in(world()), recipe);
            set_scene("allocation %d on rank %d", (int)failing, failing_ranks[i]);
            status = live_a_life(model);
            EXPECT(status == OPTIM_OK || status == OPTIM_ERROR_OUT_OF_MEMORY ||
                   (status == OPTIM_ERROR_TRANSPORT && !fails_here));
            EXPECT(!fails_here ||
                   (status == OPTIM_OK) == (allocations.calls < allocations.failing_call));
            free_model(model);
            expect_same_status_on_all_ranks(status == OPTIM_OK ? OPTIM_OK
                                                               : OPTIM_ERROR_OUT_OF_MEMORY);
            OK(optim_context_destroy(recipe.context));
            EXPECT(allocations.bytes == 0);
        }
        EXPECT(failing > 20);
    }
}
