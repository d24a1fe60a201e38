/* What a step over NCCL costs, as only the emulator can count it. */
#include "emulator_controls.h"
#include "nccl/over_nccl.h"

static void apply_each(struct model *model) {
    for (int64_t id = 0; id < model->recipe.count; id++)
        OK(optim_apply(model->optimizer, &id, 1, NULL));
}

static void measure_then_apply(struct model *model) {
    OK(optim_measure(model->optimizer, NULL, OPTIM_ALL_TENSORS, false,
                     &model->scalars->measurement));
    OK(optim_apply(model->optimizer, NULL, OPTIM_ALL_TENSORS, &model->scalars->measurement));
}

static bool waits_in(void (*step)(struct model *), struct twins twins, int number) {
    set_both_gradients(twins, number);
    OK(optim_set_lr(twins.plain->optimizer, 0, 0.001 * number));
    const struct emulator_counters before = emulator_counts();
    OK(optim_set_lr(twins.sharded->optimizer, 0, 0.001 * number));
    step(twins.sharded);
    const bool has_waited = emulator_counts().waits != before.waits;
    EXPECT(has_waited || emulator_counts().allocations == before.allocations);
    step(twins.plain);
    expect_same(twins.sharded, twins.plain, 0);
    return has_waited;
}

Test(a_steady_step, waits_for_nothing_though_lr_and_row_counts_change) {
    void (*const ways[])(struct model *) = {queue_step, apply_each, measure_then_apply};
    struct recipe recipe = steady_recipe();
    recipe.lists_most_rows = true; /* at first, so that the sort's scratch has grown */
    const struct twins twins = make_twins(recipe);
    for (int round = 0; round < 2; round++) {
        for (int way = 0; way < LENGTH(ways); way++)
            EXPECT(waits_in(ways[way], twins, 1 + way) == (round == 0));
        twins.sharded->recipe.lists_most_rows = twins.plain->recipe.lists_most_rows = false;
    }
    set_options(twins, (optim_step_options){.check_finite = true, .zero_grad = true});
    EXPECT(waits_in(queue_step, twins, 4) && !waits_in(queue_step, twins, 5));
    free_twins(twins);
}

struct cost {
    int64_t bytes, fast_updates, general_updates, reduce_scatters;
};

static struct cost cost_so_far(void) {
    CUDA_OK(cudaStreamSynchronize(test_stream()));
    return (struct cost){emulated_nccl.bytes_sent, emulator_launches_of("_moments"),
                         emulator_launches_of("update_general_kernel"),
                         emulated_nccl.reduce_scatters};
}

/* Of its second run. */
static struct cost cost_of(void (*step)(struct model *), struct model *model) {
    step(model);
    const struct cost before = cost_so_far();
    step(model);
    const struct cost after = cost_so_far();
    return (struct cost){after.bytes - before.bytes, after.fast_updates - before.fast_updates,
                         after.general_updates - before.general_updates,
                         after.reduce_scatters - before.reduce_scatters};
}

enum { BUCKETS = 4, PART_ELEMENTS = 512, CHECK_BYTES = 200 };

static struct model *make_even_model(optim_tensor tensor, optim_shard_options options) {
    static optim_tensor kept;
    kept = tensor;
    kept.count = (int64_t)BUCKETS * PART_ELEMENTS * size_of(world());
    struct recipe recipe = recipe_of(&kept, 1);
    recipe.sharding = options;
    recipe.sharding.size = sizeof options;
    recipe.sharding.bucket_bytes = kept.count * (int64_t)sizeof(float) / BUCKETS;
    struct model *model = make_model(world(), recipe);
    set_gradients(model, 0, size_of(world()));
    return model;
}

static struct cost cost_with(optim_tensor tensor, optim_shard_options options) {
    struct model *model = make_even_model(tensor, options);
    const struct cost cost = cost_of(queue_step, model);
    free_model(model);
    return cost;
}

static const optim_tensor compact = {.dtype = OPTIM_BF16,
                                     .master_format = OPTIM_MASTER_STOCHASTIC,
                                     .moment1_format = OPTIM_FORMAT_8BIT,
                                     .moment2_format = OPTIM_FORMAT_8BIT};
static const optim_shard_options defaults = {0};

Test(a_steady_step, sends_each_gradient_and_weight_once) {
    const int64_t others = size_of(world()) - 1;
    const int64_t payload = others * 2 * BUCKETS * PART_ELEMENTS * (int64_t)sizeof(float);
    struct model *model = make_even_model((optim_tensor){0}, defaults);
    const struct cost plain = cost_of(queue_step, model),
                      apart = cost_of(measure_then_apply, model);
    EXPECT(plain.fast_updates == BUCKETS && plain.reduce_scatters == 0);
    EXPECT(plain.bytes >= payload && plain.bytes <= payload + others * CHECK_BYTES);
    EXPECT(apart.bytes >= payload && apart.bytes <= payload + others * CHECK_BYTES);
    free_model(model);

    const struct cost native =
        cost_with((optim_tensor){0}, (optim_shard_options){.native_collectives = true});
    EXPECT(native.fast_updates == BUCKETS && native.reduce_scatters == BUCKETS);
}

Test(a_steady_step, keeps_compact_formats_off_the_general_kernel) {
    const struct cost cost = cost_with(compact, defaults);
    EXPECT(cost.fast_updates > 0 && cost.general_updates == 0);
}

Test(a_steady_step, lets_nccl_sum_only_between_machines_that_have_several_ranks_each) {
    place_ranks_on_machines(1);
    EXPECT(cost_with(compact, defaults).reduce_scatters == 0);
    place_ranks_on_machines(2); /* with three ranks, the last is alone */
    EXPECT(cost_with(compact, defaults).reduce_scatters == (size_of(world()) == 4 ? BUCKETS : 0));
    EXPECT(cost_with(compact, (optim_shard_options){.sum_order = OPTIM_SUM_IN_RANK_ORDER})
               .reduce_scatters == 0);
    place_ranks_on_machines(0);
}
