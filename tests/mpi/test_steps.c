/* The sharded step against one process that is given the averaged gradient. */
#include <stdlib.h>

#include "mpi/model.h"
#include "support/numbers.h"

struct twins {
    struct model *sharded, *plain;
    int ranks;
};

static struct twins make_twins(struct recipe recipe) {
    return (struct twins){make_model(world(), recipe), make_model(MPI_COMM_NULL, recipe),
                          size_of(world())};
}

static void free_twins(struct twins twins) {
    free_model(twins.sharded);
    free_model(twins.plain);
}

static void run_steps(struct twins twins, int first, int end, double tolerance) {
    for (int step = first; step < end; step++) {
        step_both(twins.sharded, twins.plain, step, twins.ranks);
        expect_same(twins.sharded, twins.plain, tolerance);
    }
    expect_same_weights_on_all_ranks(twins.sharded, world());
}

static void set_options(struct twins twins, optim_step_options options) {
    options.size = sizeof options;
    OK(optim_set_step_options(twins.sharded->optimizer, &options));
    OK(optim_set_step_options(twins.plain->optimizer, &options));
}

static optim_report report_of(const struct model *model) {
    optim_report report = {OPTIM_REPORT_INIT};
    OK(optim_get_report(model->optimizer, &report));
    return report;
}

static optim_memory memory_of(const struct model *model) {
    optim_memory memory = {OPTIM_MEMORY_INIT};
    OK(optim_get_memory(model->optimizer, &memory));
    return memory;
}

Test(steps, give_the_same_bits_with_any_buckets) {
    const int64_t settings[][2] = {
        {0, 0}, {1, 2}, {3000, 1}, {3000, 3}, {10000, OPTIM_LANES}, {INT64_MAX, 4}};
    for (int i = 0; i < LENGTH(settings); i++)
        for (int checks = 0; checks < 2; checks++) {
            struct recipe recipe = mixed_recipe();
            recipe.sharding.bucket_bytes = settings[i][0];
            recipe.sharding.buckets_in_flight = (int32_t)settings[i][1];
            const struct twins twins = make_twins(recipe);
            set_options(twins, (optim_step_options){.check_finite = checks});
            run_steps(twins, 0, 4, 0);
            free_twins(twins);
        }
}

Test(steps, take_more_ranks_than_elements_and_no_tensors) {
    const optim_tensor one = {.count = 1};
    for (int count = 0; count < 2; count++) {
        const struct twins twins = make_twins(recipe_of(&one, count));
        run_steps(twins, 0, 2, 0);
        set_options(twins, (optim_step_options){.check_finite = true});
        run_steps(twins, 2, 4, 0);
        free_twins(twins);
    }
}

Test(steps, share_out_many_small_tensors_evenly) {
    static optim_tensor tensors[MOST_TENSORS];
    for (int id = 0; id < MOST_TENSORS; id++)
        tensors[id] = (optim_tensor){.count = 16, .dtype = id % 5 ? OPTIM_F32 : OPTIM_BF16};
    const struct twins twins = make_twins(recipe_of(tensors, MOST_TENSORS));
    run_steps(twins, 0, 2, 0);
    EXPECT(memory_of(twins.sharded).moment1 * twins.ranks == memory_of(twins.plain).moment1);
    free_twins(twins);
}

Test(steps, use_several_threads_on_each_rank) {
    const optim_tensor tensors[] = {{.count = 200003, .dtype = OPTIM_BF16, .group = 1}};
    struct recipe recipe = recipe_of(tensors, 1);
    OK(optim_context_create(&(optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT, .threads = 3},
                            &recipe.context));
    const struct twins twins = make_twins(recipe);
    run_steps(twins, 0, 2, 0);
    free_twins(twins);
    OK(optim_context_destroy(recipe.context));
}

Test(steps, follow_changes_in_mid_run) {
    const struct twins twins = make_twins(mixed_recipe());
    struct model *const models[] = {twins.sharded, twins.plain};
    run_steps(twins, 0, 2, 0);
    for (int i = 0; i < 2; i++) {
        struct model *model = models[i];
        optim_tensor *moved = &model->tensors[0];
        const size_t bytes = (size_t)moved->count * sizeof(float);
        void *copy = malloc(bytes);
        EXPECT(copy != NULL);
        OK(optim_set_data(model->optimizer, 0, memcpy(copy, moved->data, bytes)));
        free(moved->data);
        moved->data = copy;
        model->recipe.configs[0].amsgrad = true;
        model->recipe.configs[1].amsgrad = false;
        OK(optim_set_config(model->optimizer, 0, &model->recipe.configs[0]));
        OK(optim_set_config(model->optimizer, 1, &model->recipe.configs[1]));
        OK(optim_set_frozen(model->optimizer, 11, false));
        OK(optim_set_frozen(model->optimizer, 5, true));
        OK(optim_set_lr_scale(model->optimizer, 6, 3));
    }
    run_steps(twins, 2, 5, 0);

    float late[40] = {(float)twins.sharded->rank + 1};
    OK(optim_remove(twins.sharded->optimizer, 0));
    OK(optim_add(twins.sharded->optimizer,
                 &(optim_tensor){OPTIM_TENSOR_INIT, .data = late, .count = 40}, NULL));
    OK(optim_prepare(twins.sharded->optimizer));
    EXPECT(late[0] == 1);
    free_twins(twins);
}

Test(steps, clip_by_the_norm_of_the_whole_average) {
    const optim_tensor tensors[] = {{.count = 20011},
                                    {.count = 5, .group = 1},
                                    {.count = 1000, .dtype = OPTIM_F64},
                                    {.count = 400, .sparsity = OPTIM_SPARSE_LAZY, .row_width = 4}};
    const double multiplier = 0.25;
    struct recipe recipe = recipe_of(tensors, LENGTH(tensors));
    recipe.sharding.bucket_bytes = 8192;
    const struct twins twins = make_twins(recipe);
    set_options(twins, (optim_step_options){.max_grad_norm = 0.5, .grad_multiplier = &multiplier});
    for (int step = 0; step < 4; step++) {
        run_steps(twins, step, step + 1, 0x1p-22);
        const optim_report ours = report_of(twins.sharded), theirs = report_of(twins.plain);
        double first_rank = ours.clip;
        MPI_Bcast(&first_rank, 1, MPI_DOUBLE, 0, world());
        EXPECT(ours.clip < 0.5 && ours.clip == first_rank);
        NEAR(ours.grad_norm / theirs.grad_norm, 1, 1e-13);
    }
    free_twins(twins);
}

static void expect_zeroed(const struct model *model) {
    for (int id = 0; id < model->recipe.count; id++) {
        optim_tensor now = {OPTIM_TENSOR_INIT};
        OK(optim_get_tensor(model->optimizer, id, &now));
        const int64_t count = now.rows ? now.rows->count * now.row_width : now.count;
        for (int64_t i = 0; !now.frozen && (now.rows || now.grad) && i < count; i++)
            EXPECT(decode(now.grad_dtype, model->grads[id], i) == 0);
    }
}

Test(steps, skip_on_all_ranks_if_one_overflows) {
    const struct twins twins = make_twins(mixed_recipe());
    optim_loss_scaling scaling = OPTIM_LOSS_SCALING_DEFAULTS;
    scaling.scale = 8;
    scaling.growth_interval = 2;
    set_options(twins, (optim_step_options){.zero_grad = true});
    OK(optim_set_loss_scaling(twins.sharded->optimizer, &scaling));
    OK(optim_set_loss_scaling(twins.plain->optimizer, &scaling));
    run_steps(twins, 0, 1, 0);
    expect_zeroed(twins.sharded);

    set_gradients(twins.sharded, 1, twins.ranks);
    set_gradients(twins.plain, 1, twins.ranks);
    encode(OPTIM_F32, twins.plain->grads[0], 0, INFINITY);
    if (is_last_rank())
        encode(OPTIM_F32, twins.sharded->grads[0], 0, INFINITY);
    OK(optim_step(twins.sharded->optimizer));
    OK(optim_step(twins.plain->optimizer));
    EXPECT(report_of(twins.sharded).skip_reasons == OPTIM_SKIP_OVERFLOW);
    EXPECT(report_of(twins.sharded).loss_scale == 4);
    expect_zeroed(twins.sharded);
    run_steps(twins, 2, 4, 0);
    EXPECT(report_of(twins.sharded).loss_scale == 8);
    free_twins(twins);
}

Test(steps, skip_on_all_ranks_if_one_asks) {
    const struct twins twins = make_twins(mixed_recipe());
    int32_t skip = is_last_rank();
    OK(optim_set_step_options(twins.sharded->optimizer,
                              &(optim_step_options){OPTIM_STEP_OPTIONS_INIT, .skip = &skip}));
    set_gradients(twins.sharded, 0, twins.ranks);
    OK(optim_step(twins.sharded->optimizer));
    EXPECT(report_of(twins.sharded).skip_reasons == OPTIM_SKIP_REQUESTED);
    skip = 0;
    run_steps(twins, 0, 1, 0);
    free_twins(twins);
}

Test(steps, can_be_driven_by_phases_and_subsets) {
    const struct twins twins = make_twins(mixed_recipe());
    const int64_t ids[] = {13, 9, 0, 5, 12, 1};
    struct model *const models[] = {twins.sharded, twins.plain};
    optim_measurement measured[2];
    set_options(twins, (optim_step_options){.check_finite = true});
    for (int i = 0; i < 2; i++) {
        set_gradients(models[i], 0, twins.ranks);
        OK(optim_measure(models[i]->optimizer, ids, 2, false, &measured[i]));
        OK(optim_measure(models[i]->optimizer, ids + 2, 4, true, &measured[i]));
        OK(optim_apply(models[i]->optimizer, ids, 5, &measured[i]));
        OK(optim_apply(models[i]->optimizer, ids + 5, 1, &measured[i]));
        OK(optim_finish(models[i]->optimizer));
    }
    NEAR(measured[0].squares / measured[1].squares, 1, 1e-13);
    expect_same(twins.sharded, twins.plain, 0);
    free_twins(twins);
}

Test(memory, is_a_share_of_the_state_and_bounded_scratch) {
    const optim_tensor tensors[] = {{.count = 600001, .group = 1}, {.count = 200000, .group = 1}};
    struct recipe recipe = recipe_of(tensors, LENGTH(tensors));
    recipe.sharding.bucket_bytes = 16384;
    recipe.sharding.buckets_in_flight = 4;
    const struct twins twins = make_twins(recipe);
    run_steps(twins, 0, 1, 0);
    const optim_memory whole = memory_of(twins.plain), part = memory_of(twins.sharded);
    NEAR((double)(part.moment1 + part.moment2 + part.moment2_max) * twins.ranks /
             (double)(whole.moment1 + whole.moment2 + whole.moment2_max),
         1, 1e-3);
    EXPECT(part.overhead - whole.overhead < 4 * 2 * 16384 + 40000);
    EXPECT(part.grad_shard == 0);

    set_options(twins, (optim_step_options){.check_finite = true});
    run_steps(twins, 1, 2, 0);
    NEAR(memory_of(twins.sharded).grad_shard, (double)part.moment1, 128);
    EXPECT(memory_of(twins.sharded).overhead == part.overhead);
    set_options(twins, (optim_step_options){0});
    run_steps(twins, 2, 3, 0);
    EXPECT(memory_of(twins.sharded).grad_shard == 0);
    free_twins(twins);
}

Test(shards, tile_each_tensor_between_blocks_and_rows) {
    struct model *model = make_model(world(), mixed_recipe());
    for (int id = 0; id < model->recipe.count; id++) {
        const optim_tensor *tensor = &model->tensors[id];
        optim_shard shard = {OPTIM_SHARD_INIT};
        optim_tensor described = {OPTIM_TENSOR_INIT};
        int64_t end = 0, total = 0;
        OK(optim_get_shard(model->optimizer, id, &shard));
        OK(optim_get_tensor(model->optimizer, id, &described));
        MPI_Scan(&shard.count, &end, 1, MPI_INT64_T, MPI_SUM, world());
        MPI_Allreduce(&shard.count, &total, 1, MPI_INT64_T, MPI_SUM, world());
        EXPECT(shard.first + shard.count == end && total == tensor->count);
        EXPECT(end % OPTIM_BLOCK_ELEMENTS == 0 || end == total);
        EXPECT(tensor->row_width == 0 || end % tensor->row_width == 0);
        EXPECT(described.data == tensor->data && described.count == tensor->count);
    }
    free_model(model);
}

Test(shards, are_all_the_state_that_a_rank_reaches) {
    struct model *model = make_model(world(), mixed_recipe());
    optim_shard shard = {OPTIM_SHARD_INIT};
    optim_tensor described = {OPTIM_TENSOR_INIT};
    float value = 3;
    OK(optim_get_shard(model->optimizer, 0, &shard));
    OK(optim_write_state(model->optimizer, 0, OPTIM_MOMENT1, shard.first + 1, 1, &value));
    OK(optim_get_tensor(model->optimizer, 0, &described));
    EXPECT(((float *)described.moment1)[1] == 3);
    if (shard.first > 0)
        REFUSED(optim_read_state(model->optimizer, 0, OPTIM_MOMENT1, shard.first - 1, 1, &value),
                OPTIM_ERROR_NOT_FOUND, "this rank keeps only");
    if (!is_last_rank())
        REFUSED(optim_write_state(model->optimizer, 0, OPTIM_MOMENT2, shard.first + shard.count, 1,
                                  &value),
                OPTIM_ERROR_NOT_FOUND, "this rank keeps only");
    free_model(model);
}

static bool write_nothing(void *user, const void *bytes, size_t count) {
    (void)user, (void)bytes, (void)count;
    return true;
}

/* Rank 0 adds before it removes, so only the others close the gaps in their tables. */
Test(ranks, may_add_and_remove_in_different_orders) {
    enum { COUNT = 64 };
    static float weights[5][COUNT], grad[COUNT];
    const optim_config config = OPTIM_ADAM_DEFAULTS;
    const optim_io io = {OPTIM_IO_INIT, .write = write_nothing};
    const bool adds_first = rank_in(world()) == 0;
    optim_optimizer *optimizer = NULL;
    OK(optim_mpi_create(world(), NULL, NULL, &config, &optimizer));
    for (int i = 0; i < COUNT; i++)
        grad[i] = 1;
    for (int id = 0; id < LENGTH(weights); id++) {
        for (int old = 0; id == 4 && !adds_first && old < 3; old++)
            OK(optim_remove(optimizer, old));
        OK(optim_add(
            optimizer,
            &(optim_tensor){OPTIM_TENSOR_INIT, .data = weights[id], .grad = grad, .count = COUNT},
            NULL));
    }
    for (int old = 0; adds_first && old < 3; old++)
        OK(optim_remove(optimizer, old));
    OK(optim_apply(optimizer, (int64_t[]){4}, 1, NULL));
    OK(optim_step(optimizer));
    OK(optim_save(optimizer, &(optim_save_options){OPTIM_SAVE_OPTIONS_INIT, .io = &io}));
    for (int i = 0; i < COUNT; i++) {
        NEAR(weights[3][i], -0.001, 1e-8);
        NEAR(weights[4][i], -0.002, 1e-8);
    }
    OK(optim_destroy(optimizer));
}
