/* One file, whatever the number of ranks. */
#include "mpi/model.h"
#include "support/counting_allocator.h"
#include "support/tape.h"

static optim_status save(const struct model *model, struct tape *file) {
    const char *key = "epoch", *value = "3";
    return SAVE(model->optimizer, file, .weights = true, .metadata_keys = &key,
                .metadata_values = &value, .metadata_count = 1);
}

static void count_epoch(void *user, const char *key, const char *value) {
    *(int *)user += strcmp(key, "epoch") == 0 && strcmp(value, "3") == 0;
}

static optim_status load(const struct model *model, struct tape *file, bool weights) {
    int notes = 0;
    const optim_status status = LOAD(model->optimizer, file, .weights = weights,
                                     .on_metadata = count_epoch, .metadata_user = &notes);
    EXPECT(notes == (status == OPTIM_OK));
    return status;
}

/* Every rank gets the file of a plain optimizer that has taken three steps. */
static struct model *trained(struct recipe recipe, int ranks, struct tape *file) {
    struct model *plain = make_model(MPI_COMM_NULL, recipe);
    for (int step = 0; step < 3; step++) {
        set_gradients(plain, step, ranks);
        OK(optim_step(plain->optimizer));
    }
    OK(save(plain, file));
    return plain;
}

TEST(checkpoints, are_byte_for_byte_those_of_one_process) {
    const struct twins twins = make_twins(mixed_recipe());
    struct tape wanted = {0}, file = {0};
    run_steps(twins, 0, 3, 0);
    OK(save(twins.plain, &wanted));
    OK(save(twins.sharded, &file));
    EXPECT(file.length == (twins.sharded->rank == 0 ? wanted.length : 0));
    EXPECT(file.length == 0 || memcmp(file.bytes, wanted.bytes, wanted.length) == 0);
    free_twins(twins);
}

/* From a run on `before` ranks to one on `after`; 0 ranks is a plain optimizer. */
static void resume(int before, int after) {
    MPI_Comm savers = first_ranks(before), loaders = first_ranks(after);
    const char *path = scratch_path("resumed");
    struct model *plain = make_model(MPI_COMM_NULL, mixed_recipe());
    struct model *model = make_model(savers, mixed_recipe());
    for (int step = 0; step < 2; step++)
        step_both(model, plain, step, before);
    if (savers != MPI_COMM_NULL) {
        OK(optim_save(model->optimizer, &SAVING(.path = path, .weights = true)));
        MPI_Comm_free(&savers);
    }
    free_model(model);
    MPI_Barrier(world());

    struct recipe fresh = mixed_recipe();
    fresh.configs[0].seed = 99;
    model = make_model(loaders, fresh);
    OK(optim_load(model->optimizer, &LOADING(.path = path, .weights = true)));
    expect_same(model, plain, 0);
    step_both(model, plain, 3, after ? after : 1);
    expect_same(model, plain, 0);
    free_model(model);
    free_model(plain);
    if (loaders != MPI_COMM_NULL)
        MPI_Comm_free(&loaders);
    MPI_Barrier(world());
}

TEST(checkpoints, resume_on_any_number_of_ranks) {
    const int ranks = size_of(world());
    for (int others = 0; others <= ranks; others++) {
        resume(ranks, others);
        if (others > 0 && others < ranks)
            resume(others, ranks);
    }
}

TEST(checkpoints, load_into_other_formats_as_in_one_process) {
    const struct recipe saved = mixed_recipe();
    optim_tensor tensors[MOST_TENSORS];
    memcpy(tensors, saved.tensors, (size_t)saved.count * sizeof *tensors);
    tensors[0].moment1_format = tensors[0].moment2_format = OPTIM_FORMAT_8BIT;
    tensors[6].master_format = OPTIM_MASTER_F32;
    tensors[7].master_format = OPTIM_MASTER_SPLIT16;
    tensors[9] = (optim_tensor){.count = tensors[9].count};
    tensors[12].frozen = true;
    tensors[13].moment1_format = tensors[13].moment2_format = OPTIM_FORMAT_BF16;
    struct tape file = {0};
    free_model(trained(saved, 2, &file));
    for (int weights = 0; weights < 2; weights++) {
        tensors[9].dtype = weights ? OPTIM_F32 : OPTIM_BF16;
        const struct twins twins = make_twins(recipe_of(tensors, saved.count));
        OK(load(twins.sharded, &file, weights));
        OK(load(twins.plain, &file, weights));
        expect_same(twins.sharded, twins.plain, 0);
        run_steps(twins, 3, 4, 0);
        free_twins(twins);
    }
}

TEST(checkpoints, stream_through_little_memory) {
    const optim_tensor tensor = {.count = tests_a_gpu() ? 300000 : 1 << 20, .group = 1};
    struct allocations allocations = {0};
    struct recipe recipe = recipe_of(&tensor, 1);
    struct tape file = {0};
    OK(create_counting_context(&allocations, &recipe.context));
    struct model *model = make_model(world(), recipe);
    set_gradients(model, 0, size_of(world()));
    OK(optim_step(model->optimizer));
    allocations.peak = allocations.bytes;
    OK(save(model, &file));
    OK(load(model, &file, true));
    EXPECT(allocations.peak - allocations.bytes < 300000);
    free_model(model);
    OK(optim_context_destroy(recipe.context));
}

TEST(checkpoints, that_fail_on_rank_0_fail_on_all) {
    const int ranks = size_of(world());
    const optim_tensor tensors[] = {{.count = 100}, {.count = 70, .group = 1}};
    struct tape file = {0};
    struct model *plain = trained(recipe_of(tensors, 2), ranks, &file);
    struct model *sharded = make_model(world(), recipe_of(tensors, 2));
    optim_status status = OPTIM_ERROR_IO;
    bool broke_off = false;

    file.bytes[file.length - 1] ^= 1;
    REFUSED(load(sharded, &file, true), OPTIM_ERROR_BAD_FILE, "rank 0: ");
    file.bytes[file.length - 1] ^= 1;
    for (file.failing_call = 1; status != OPTIM_OK; file.failing_call++) {
        status = load(sharded, &file, true);
        broke_off |= status == OPTIM_ERROR_PARTLY_LOADED;
        if (status == OPTIM_ERROR_PARTLY_LOADED)
            REFUSED(optim_step(sharded->optimizer), status, "load a checkpoint again");
        else if (status != OPTIM_OK)
            REFUSED(status, OPTIM_ERROR_IO, "the read callback failed");
    }
    EXPECT(broke_off);
    expect_same(sharded, plain, 0);

    status = OPTIM_ERROR_IO;
    for (int failing = 1; status != OPTIM_OK; failing++) {
        struct tape written = {.failing_call = failing};
        status = save(sharded, &written);
        if (status != OPTIM_OK || failing <= 3) /* the length, the header and the data */
            REFUSED(status, OPTIM_ERROR_IO, "rank 0: the write callback failed");
    }
    step_both(sharded, plain, 3, ranks);
    expect_same(sharded, plain, 0);
    free_model(sharded);
    free_model(plain);
}

TEST(checkpoints, load_in_part_and_into_grown_tensors_as_in_one_process) {
    struct recipe recipe = mixed_recipe();
    optim_tensor tensors[MOST_TENSORS];
    struct tape file = {0};
    recipe.configs[0].ema_decay = 0.5;
    free_model(trained(recipe, 2, &file));
    recipe.tensors = memcpy(tensors, recipe.tensors, (size_t)recipe.count * sizeof *tensors);
    tensors[0].count = 100;
    tensors[9].count *= 3;
    tensors[13].count *= 2;
    tensors[14].count += 30;
    const optim_load_options options =
        LOADING(.weights = true, .partial = true, .allow_growth = true);
    const struct twins twins = make_twins(recipe);
    int64_t steps = 0;
    OK(load_tape(twins.sharded->optimizer, &file, options));
    OK(load_tape(twins.plain->optimizer, &file, options));
    OK(optim_get_step_count(twins.sharded->optimizer, 9, &steps));
    EXPECT(steps == 3);
    expect_same(twins.sharded, twins.plain, 0);
    run_steps(twins, 3, 4, 0);
    free_twins(twins);
}
