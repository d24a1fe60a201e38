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
    int64_t bytes, fused_updates, averagings, reduce_scatters;
};

static struct cost cost_so_far(void) {
    CUDA_OK(cudaStreamSynchronize(test_stream()));
    return (struct cost){emulated_nccl.bytes_sent, emulator_launches_of("update_averaging_kernel"),
                         emulator_launches_of("average_kernel"), emulated_nccl.reduce_scatters};
}

/* Of its second run. */
static struct cost cost_of(void (*step)(struct model *), struct model *model) {
    step(model);
    const struct cost before = cost_so_far();
    step(model);
    const struct cost after = cost_so_far();
    return (struct cost){after.bytes - before.bytes, after.fused_updates - before.fused_updates,
                         after.averagings - before.averagings,
                         after.reduce_scatters - before.reduce_scatters};
}

enum { BUCKETS = 4, PART_ELEMENTS = 512, CHECK_BYTES = 200 };

static struct model *make_even_model(bool is_native) {
    static optim_tensor tensor;
    tensor.count = (int64_t)BUCKETS * PART_ELEMENTS * size_of(world());
    struct recipe recipe = recipe_of(&tensor, 1);
    recipe.sharding.bucket_bytes = tensor.count * (int64_t)sizeof(float) / BUCKETS;
    recipe.sharding.native_collectives = is_native;
    struct model *model = make_model(world(), recipe);
    set_gradients(model, 0, size_of(world()));
    return model;
}

Test(a_steady_step, sends_each_gradient_and_weight_once_and_averages_in_the_update) {
    const int64_t others = size_of(world()) - 1;
    const int64_t payload = others * 2 * BUCKETS * PART_ELEMENTS * (int64_t)sizeof(float);
    struct model *model = make_even_model(false);
    const struct cost plain = cost_of(queue_step, model),
                      apart = cost_of(measure_then_apply, model);
    EXPECT(plain.fused_updates == BUCKETS && plain.averagings == 0 && plain.reduce_scatters == 0);
    EXPECT(plain.bytes >= payload && plain.bytes <= payload + others * CHECK_BYTES);
    EXPECT(apart.bytes >= payload && apart.bytes <= payload + others * CHECK_BYTES);
    free_model(model);

    model = make_even_model(true);
    const struct cost native = cost_of(queue_step, model);
    EXPECT(native.fused_updates == BUCKETS && native.reduce_scatters == BUCKETS);
    free_model(model);
}
