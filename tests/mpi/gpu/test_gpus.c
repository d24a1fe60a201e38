/* What holds for ranks on GPUs, over any transport. */
#include "mpi/model.h"

Test(gpus, all_skip_for_a_bad_index_on_one) {
    const struct twins twins = make_twins(mixed_recipe());
    struct model *model = twins.sharded;
    optim_measurement *measurement = &model->scalars->measurement;
    const int64_t table = 13, dense = 0;
    run_steps(twins, 0, 1, 0);
    if (is_last_rank()) {
        to_device(model->indices[table], &(int64_t){-1}, sizeof(int64_t));
        OK(optim_set_rows(model->optimizer, table,
                          &(optim_rows){OPTIM_ROWS_INIT, .indices = model->indices[table],
                                        .values = model->grads[table], .count = 1}));
    }
    OK(optim_step(model->optimizer));
    EXPECT(report_of(model).skip_reasons == OPTIM_SKIP_BAD_INDEX);
    OK(optim_measure(model->optimizer, &table, 1, false, measurement));
    OK(optim_apply(model->optimizer, &dense, 1, measurement));
    EXPECT(report_of(model).skip_reasons == OPTIM_SKIP_BAD_INDEX);
    run_steps(twins, 1, 2, 0);
    free_twins(twins);
}

/* The first tensor's shard is large enough to be staged. */
Test(gpus, keep_offloaded_state_of_their_shards_alone) {
    const optim_tensor tensors[] = {
        {.count = 90000 * (int64_t)size_of(world()), .group = 1},
        {.count = 4099, .dtype = OPTIM_BF16, .moment1_format = OPTIM_FORMAT_8BIT},
        {.count = 500, .offload = OPTIM_OFFLOAD_OFF},
        {.count = 4000, .sparsity = OPTIM_SPARSE_LAZY, .row_width = 4}};
    struct recipe recipe = recipe_of(tensors, LENGTH(tensors));
    const char *path = scratch_path("offloaded");
    recipe.configs[0].offload = recipe.configs[1].offload = true;
    struct twins twins = make_twins(recipe);
    run_steps(twins, 0, 1, 0);
    EXPECT(memory_of(twins.sharded).offloaded > 90000L * 12 &&
           memory_of(twins.sharded).staging > 0);
    EXPECT(memory_of(twins.sharded).moment2_max < 91000L * 4);

    OK(optim_save(twins.sharded->optimizer,
                  &(optim_save_options){OPTIM_SAVE_OPTIONS_INIT, .path = path, .weights = true}));
    free_model(twins.sharded);
    twins.sharded = make_model(world(), recipe);
    OK(optim_load(twins.sharded->optimizer,
                  &(optim_load_options){OPTIM_LOAD_OPTIONS_INIT, .path = path, .weights = true}));
    set_options(twins, (optim_step_options){.check_finite = true});
    run_steps(twins, 1, 2, 0);
    free_twins(twins);
}
