/* The sharded step against one process that is given the averaged gradient. */
#include <stdlib.h>

#include "mpi/model.h"
#include "support/numbers.h"

Test(steps, give_the_same_bits_with_any_buckets) {
    const int64_t settings[][2] = {{0, 0},    {8000, 3}, {20000, 1},           {1, 2},
                                   {3000, 1}, {3000, 3}, {10000, OPTIM_LANES}, {INT64_MAX, 4}};
    /* The emulator takes a millisecond for each launch. */
    for (int i = 0; i < (tests_a_gpu() ? 3 : LENGTH(settings)); i++)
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

/* A GPU sends the rows of these, and of a small table all weights. */
Test(steps, update_a_few_rows_of_large_tables) {
    const optim_tensor tensors[] = {
        {.count = 5000, .sparsity = OPTIM_SPARSE_LAZY, .row_width = 5, .dtype = OPTIM_BF16},
        {.count = 999, .sparsity = OPTIM_SPARSE_LAZY_PER_ROW, .row_width = 1, .dtype = OPTIM_F64},
        {.count = 800, .sparsity = OPTIM_SPARSE_LAZY, .row_width = 2, .max_rows = MOST_ROWS}};
    const struct twins twins = make_twins(recipe_of(tensors, LENGTH(tensors)));
    run_steps(twins, 0, 4, 0);
    free_twins(twins);
}

Test(steps, follow_changes_in_mid_run) {
    const struct twins twins = make_twins(mixed_recipe());
    struct model *const models[] = {twins.sharded, twins.plain};
    run_steps(twins, 0, 2, 0);
    for (int i = 0; i < 2; i++) {
        struct model *model = models[i];
        optim_tensor *moved = &model->tensors[0];
        const size_t bytes = (size_t)moved->count * sizeof(float);
        void *copy = allocate_for(model, bytes);
        to_device(copy, moved->data, bytes);
        OK(optim_set_data(model->optimizer, 0, copy));
        release_for(model, moved->data);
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

    float *late = allocate_for(twins.sharded, sizeof(float[40])), first = 0;
    set_element(OPTIM_F32, late, 0, twins.sharded->rank + 1);
    OK(optim_remove(twins.sharded->optimizer, 0));
    OK(optim_add(twins.sharded->optimizer,
                 &(optim_tensor){OPTIM_TENSOR_INIT, .data = late, .count = 40}, NULL));
    OK(optim_prepare(twins.sharded->optimizer));
    to_host(&first, late, sizeof first);
    EXPECT(first == 1);
    release_for(twins.sharded, late);
    free_twins(twins);
}

Test(steps, clip_by_the_norm_of_the_whole_average) {
    const optim_tensor tensors[] = {{.count = 20011},
                                    {.count = 5, .group = 1},
                                    {.count = 1000, .dtype = OPTIM_F64},
                                    {.count = 400, .sparsity = OPTIM_SPARSE_LAZY, .row_width = 4}};
    struct recipe recipe = recipe_of(tensors, LENGTH(tensors));
    recipe.sharding.bucket_bytes = 8192;
    const struct twins twins = make_twins(recipe);
    struct model *const models[] = {twins.sharded, twins.plain};
    for (int i = 0; i < 2; i++) {
        SET_SCALAR(models[i], multiplier, 0.25);
        OK(optim_set_step_options(
            models[i]->optimizer,
            &(optim_step_options){OPTIM_STEP_OPTIONS_INIT, .max_grad_norm = 0.5,
                                  .grad_multiplier = &models[i]->scalars->multiplier}));
    }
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
        void *values = copy_to_host(model->grads[id], (size_t)count * width_of(now.grad_dtype));
        for (int64_t i = 0; !now.frozen && (now.rows || now.grad) && i < count; i++)
            EXPECT(decode(now.grad_dtype, values, i) == 0);
        free(values);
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

    set_both_gradients(twins, 1);
    set_element(OPTIM_F32, twins.plain->grads[0], 0, INFINITY);
    if (is_last_rank())
        set_element(OPTIM_F32, twins.sharded->grads[0], 0, INFINITY);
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
    SET_SCALAR(twins.sharded, skip, is_last_rank());
    OK(optim_set_step_options(
        twins.sharded->optimizer,
        &(optim_step_options){OPTIM_STEP_OPTIONS_INIT, .skip = &twins.sharded->scalars->skip}));
    set_gradients(twins.sharded, 0, twins.ranks);
    OK(optim_step(twins.sharded->optimizer));
    EXPECT(report_of(twins.sharded).skip_reasons == OPTIM_SKIP_REQUESTED);
    SET_SCALAR(twins.sharded, skip, 0);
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
        optim_measurement *measurement = &models[i]->scalars->measurement;
        set_gradients(models[i], 0, twins.ranks);
        OK(optim_measure(models[i]->optimizer, ids, 2, false, measurement));
        OK(optim_measure(models[i]->optimizer, ids + 2, 4, true, measurement));
        OK(optim_apply(models[i]->optimizer, ids + 1, 5, measurement));
        OK(optim_apply(models[i]->optimizer, ids, 1, measurement));
        OK(optim_apply(models[i]->optimizer, ids + 1, 2,
                       measurement)); /* which is no longer kept */
        OK(optim_finish(models[i]->optimizer));
        to_host(&measured[i], measurement, sizeof *measurement);
    }
    NEAR(measured[0].squares / measured[1].squares, 1, 1e-13);
    expect_same(twins.sharded, twins.plain, 0);
    free_twins(twins);
}

Test(memory, is_a_share_of_the_state_and_bounded_scratch) {
    const optim_tensor tensors[] = {{.count = 600001, .group = 1}, {.count = 200000, .group = 1}};
    struct recipe recipe = recipe_of(tensors, LENGTH(tensors));
    const int64_t bucket_bytes = tests_a_gpu() ? 400000 : 16384;
    recipe.sharding.bucket_bytes = bucket_bytes;
    recipe.sharding.buckets_in_flight = 4;
    const struct twins twins = make_twins(recipe);
    run_steps(twins, 0, 1, 0);
    const optim_memory whole = memory_of(twins.plain), part = memory_of(twins.sharded);
    NEAR((double)(part.moment1 + part.moment2 + part.moment2_max) * twins.ranks /
             (double)(whole.moment1 + whole.moment2 + whole.moment2_max),
         1, 1e-3);
    if (tests_a_gpu())
        EXPECT(part.on_gpu - 3 * part.moment1 < (4 * 2 + 2) * bucket_bytes + 300000);
    else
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
    value = 0;
    to_host(&value, (float *)described.moment1 + 1, sizeof value);
    EXPECT(value == 3);
    if (shard.first > 0)
        REFUSED(optim_read_state(model->optimizer, 0, OPTIM_MOMENT1, shard.first - 1, 1, &value),
                OPTIM_ERROR_NOT_FOUND, "this rank keeps only");
    if (!is_last_rank())
        REFUSED(optim_write_state(model->optimizer, 0, OPTIM_MOMENT2, shard.first + shard.count, 1,
                                  &value),
                OPTIM_ERROR_NOT_FOUND, "this rank keeps only");
    free_model(model);
}

Test(steps, average_the_weights_from_rank_0s_and_show_the_averages_on_all_ranks) {
    struct recipe recipe = mixed_recipe();
    recipe.configs[0].ema_decay = recipe.configs[1].ema_decay = 0.5;
    recipe.configs[0].cautious_decay = true;
    const struct twins twins = make_twins(recipe);
    optim_optimizer *const optimizers[] = {twins.sharded->optimizer, twins.plain->optimizer};
    for (int i = 0; i < 2; i++) {
        OK(optim_set_lr_multiplier(optimizers[i], 0.5));
        OK(optim_set_group(optimizers[i], 0, 1));
    }
    run_steps(twins, 0, 2, 0);
    EXPECT(report_of(twins.sharded).tensors_updated == report_of(twins.plain).tensors_updated);
    for (int i = 0; i < 2; i++)
        OK(optim_use_ema(optimizers[i], true));
    for (int id = 0; id < recipe.count; id++) {
        const optim_tensor *tensor = &twins.plain->tensors[id];
        const size_t bytes = (size_t)tensor->count * width_of(tensor->dtype);
        void *weights = copy_to_host(twins.sharded->tensors[id].data, bytes);
        EXPECT(same_bytes(weights, tensor->data, bytes));
        free(weights);
    }
    for (int i = 0; i < 2; i++)
        OK(optim_use_ema(optimizers[i], false));
    run_steps(twins, 2, 3, 0);
    for (int i = 0; i < 2; i++)
        for (int id = 0; id < recipe.count; id += 2)
            OK(optim_set_frozen(optimizers[i], id, true));
    run_steps(twins, 3, 5, 0);

    REFUSED(optim_keep_grad_norms(optimizers[0], true), OPTIM_ERROR_UNSUPPORTED, "sharded");
    REFUSED(optim_resize(optimizers[0], 0, &(optim_new_rows){OPTIM_NEW_ROWS_INIT}),
            OPTIM_ERROR_UNSUPPORTED, "sharded");
    OK(optim_set_lr_multiplier(optimizers[0], twins.sharded->rank));
    if (twins.ranks > 1)
        REFUSED(optim_prepare(optimizers[0]), OPTIM_ERROR_MISMATCH, "the lr multiplier");
    free_twins(twins);
}
