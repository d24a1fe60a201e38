/* What NCCL adds to sharding: graphs, its own collectives, and checks that stay on the GPU. */
#include "nccl/over_nccl.h"

static const optim_config adam = OPTIM_ADAM_DEFAULTS;

static void end_graph(cudaGraphExec_t graph, struct twins twins) {
    CUDA_OK(cudaGraphExecDestroy(graph));
    OK(optim_release_graphs(twins.sharded->optimizer));
    free_twins(twins);
}

static void set_lr(struct twins twins, double lr) {
    OK(optim_set_lr(twins.sharded->optimizer, OPTIM_ALL_GROUPS, lr));
    OK(optim_set_lr(twins.plain->optimizer, OPTIM_ALL_GROUPS, lr));
}

Test(nccl, replays_a_step_with_its_schedule_skips_and_loss_scale) {
    struct recipe recipe = steady_recipe();
    optim_loss_scaling scaling = OPTIM_LOSS_SCALING_DEFAULTS;
    scaling.growth_interval = 2;
    recipe.lists_most_rows = true;
    const struct twins twins = make_twins(recipe);
    struct model *const models[] = {twins.sharded, twins.plain};
    for (int i = 0; i < 2; i++) {
        OK(optim_set_step_options(models[i]->optimizer,
                                  &(optim_step_options){OPTIM_STEP_OPTIONS_INIT, .zero_grad = true,
                                                        .skip = &models[i]->scalars->skip}));
        OK(optim_set_loss_scaling(models[i]->optimizer, &scaling));
    }
    set_both_gradients(twins, 0);
    OK(optim_prepare(twins.sharded->optimizer));
    cudaGraphExec_t graph = capture(queue_step, twins.sharded);

    const uint32_t reasons[] = {0, OPTIM_SKIP_REQUESTED, OPTIM_SKIP_OVERFLOW, 0, 0};
    for (int step = 0; step < LENGTH(reasons); step++) {
        set_both_gradients(twins, step);
        set_lr(twins, 0.01 * (step + 1));
        for (int i = !is_last_rank(); i < 2; i++) {
            SET_SCALAR(models[i], skip, reasons[step] == OPTIM_SKIP_REQUESTED);
            if (reasons[step] == OPTIM_SKIP_OVERFLOW)
                set_element(OPTIM_F32, models[i]->grads[0], 0, INFINITY);
        }
        CUDA_OK(cudaGraphLaunch(graph, test_stream()));
        queue_step(twins.plain);
        EXPECT(report_of(twins.sharded).skip_reasons == reasons[step]);
        EXPECT(report_of(twins.sharded).loss_scale == report_of(twins.plain).loss_scale);
        expect_same(twins.sharded, twins.plain, 0);
    }
    if (!is_alone()) {
        OK(optim_set_lr(twins.sharded->optimizer, 0, is_last_rank()));
        CUDA_OK(cudaGraphLaunch(graph, test_stream()));
        EXPECT(report_of(twins.sharded).skip_reasons == OPTIM_SKIP_RANKS_DISAGREE);
        set_lr(twins, 0.01);
    }
    run_steps(twins, 5, 6, 0);
    end_graph(graph, twins);
}

static cudaStream_t side_stream;
static cudaEvent_t handover;

static void hand_over(cudaStream_t from, cudaStream_t to) {
    CUDA_OK(cudaEventRecord(handover, from));
    CUDA_OK(cudaStreamWaitEvent(to, handover, 0));
}

/* Each tensor leaves as a backward pass would make it, and all are then clipped together. */
static void queue_clipped_backward(struct model *model) {
    optim_context *context = optim_get_context(model->optimizer);
    optim_measurement *measurement = &model->scalars->measurement;
    const int64_t last = model->recipe.count - 1;
    OK(optim_context_set_stream(context, side_stream));
    for (int64_t id = last; id >= 0; id--) {
        hand_over(test_stream(), side_stream);
        OK(optim_measure(model->optimizer, &id, 1, id < last, measurement));
    }
    hand_over(side_stream, test_stream());
    OK(optim_context_set_stream(context, test_stream()));
    OK(optim_apply(model->optimizer, NULL, OPTIM_ALL_TENSORS, measurement));
}

Test(nccl, measures_each_tensor_on_a_second_stream_and_clips_all) {
    struct recipe recipe = steady_recipe();
    recipe.lists_most_rows = true;
    const struct twins twins = make_twins(recipe);
    cudaGraphExec_t graph = NULL;
    CUDA_OK(cudaStreamCreateWithFlags(&side_stream, cudaStreamNonBlocking));
    CUDA_OK(cudaEventCreateWithFlags(&handover, cudaEventDisableTiming));
    set_options(twins, (optim_step_options){.max_grad_norm = 0.5});
    for (int step = 0; step < 3; step++) {
        set_both_gradients(twins, step);
        if (step == 2)
            CUDA_OK(cudaGraphLaunch(graph = capture(queue_clipped_backward, twins.sharded),
                                    test_stream()));
        else
            queue_clipped_backward(twins.sharded);
        queue_step(twins.plain);
        NEAR(report_of(twins.sharded).clip / report_of(twins.plain).clip, 1, 1e-13);
        EXPECT(report_of(twins.sharded).clip < 0.1);
        expect_same(twins.sharded, twins.plain, 0x1p-22);
    }
    end_graph(graph, twins);
    CUDA_OK(cudaEventDestroy(handover));
    CUDA_OK(cudaStreamDestroy(side_stream));
}

Test(nccl, sums_and_gathers_by_itself_on_request) {
    for (int small = 0; small < 2; small++) {
        struct recipe recipe = mixed_recipe();
        recipe.has_exact_sums = recipe.sharding.native_collectives = true;
        recipe.sharding.bucket_bytes = small ? 12000 : 0;
        const struct twins twins = make_twins(recipe);
        run_steps(twins, 0, 1, 0);
        set_options(twins, (optim_step_options){.check_finite = true});
        run_steps(twins, 1, 2, 0);
        free_twins(twins);
    }
}

Test(nccl, sums_in_f32_between_machines_and_in_rank_order_on_request) {
    place_ranks_on_machines(2);
    for (int way = 0; way < 3; way++) {
        struct recipe recipe = mixed_recipe();
        recipe.has_exact_f32_sums = way < 2;
        recipe.sharding.sum_order = way < 2 ? OPTIM_SUM_FASTEST : OPTIM_SUM_IN_RANK_ORDER;
        recipe.sharding.bucket_bytes = way == 1 ? 12000 : 0;
        const struct twins twins = make_twins(recipe);
        run_steps(twins, 0, 1, 0);
        set_options(twins, (optim_step_options){.check_finite = true});
        run_steps(twins, 1, 2, 0);
        free_twins(twins);
    }
    place_ranks_on_machines(0);
}

Test(nccl, refuses_an_order_that_it_does_not_know_or_cannot_keep) {
    optim_shard_options options = {OPTIM_SHARD_OPTIONS_INIT, .sum_order = (optim_sum_order)2};
    optim_optimizer *optimizer = NULL;
    REFUSED(optim_nccl_create(nccl_world(), &options, NULL, &adam, &optimizer), OPTIM_ERROR_INVALID,
            "sum_order");
    options.sum_order = OPTIM_SUM_IN_RANK_ORDER;
    options.native_collectives = true;
    REFUSED(optim_nccl_create(nccl_world(), &options, NULL, &adam, &optimizer), OPTIM_ERROR_INVALID,
            "cannot sum in rank order");
}

/* Sets one value, which is `odd` on one rank. Returns how optim_prepare names it, or "". */
static const char *set_value(struct model *model, int which, bool odd) {
    optim_optimizer *optimizer = model->optimizer;
    optim_config config = model->recipe.configs[1];
    double *const fields[] = {&config.lr, &config.beta1, &config.beta2, &config.eps,
                              &config.weight_decay};
    static const char *const names[] = {
        "lr of",    "beta1",      "beta2",        "eps", "weight_decay",
        "lr_scale", "step count", "step options", "",    ""};
    if (which < LENGTH(fields))
        *fields[which] /= 1 + odd;
    OK(optim_set_config(optimizer, 1, &config));
    OK(optim_set_lr_scale(optimizer, 4, which == 5 && odd ? 2 : 1));
    OK(optim_set_step_count(optimizer, 2, which == 6 && odd ? 2 : 1));
    SET_SCALAR(model, loss_scale, which == 8 && odd ? 2 : 1);
    SET_SCALAR(model, multiplier, which == 9 && odd ? 2 : 1);
    OK(optim_set_step_options(
        optimizer, &(optim_step_options){OPTIM_STEP_OPTIONS_INIT,
                                         .max_grad_norm = which == 7 && odd ? 1e8 : 1e9,
                                         .loss_scale = &model->scalars->loss_scale,
                                         .grad_multiplier = &model->scalars->multiplier}));
    return which < LENGTH(names) ? names[which] : NULL;
}

Test(nccl, skips_a_step_on_all_ranks_if_a_value_differs) {
    if (is_alone())
        return;
    struct recipe recipe = steady_recipe();
    recipe.sharding.bucket_bytes = 0;
    const struct twins twins = make_twins(recipe);
    const char *name = NULL;
    set_options(twins, (optim_step_options){.max_grad_norm = 1e9});
    run_steps(twins, 0, 1, 0);
    for (int which = 0; (name = set_value(twins.sharded, which, is_last_rank())); which++) {
        set_scene("value %d", which);
        queue_step(twins.sharded);
        EXPECT(report_of(twins.sharded).skip_reasons == OPTIM_SKIP_RANKS_DISAGREE);
        REFUSED(optim_prepare(twins.sharded->optimizer), *name ? OPTIM_ERROR_MISMATCH : OPTIM_OK,
                name);
    }
    run_steps(twins, 1, 2, 0);
    free_twins(twins);
}

static const char *wanted_refusal;

static void queue_what_is_refused(struct model *model) {
    const optim_save_options save = {OPTIM_SAVE_OPTIONS_INIT, .path = scratch_path("captured")};
    optim_optimizer *other = NULL;
    REFUSED(optim_step(model->optimizer), OPTIM_ERROR_IN_GRAPH, wanted_refusal);
    REFUSED(optim_save(model->optimizer, &save), OPTIM_ERROR_IN_GRAPH, "captured");
    REFUSED(
        optim_nccl_create(nccl_world(), NULL, optim_get_context(model->optimizer), &adam, &other),
        OPTIM_ERROR_IN_GRAPH, "create");
}

Test(nccl, refuses_to_capture_what_must_wait_and_goes_on) {
    const optim_tensor table = {.count = 64, .sparsity = OPTIM_SPARSE_LAZY, .row_width = 2};
    for (int compares = 0; compares < 2; compares++) {
        struct recipe recipe = recipe_of(&table, 1);
        recipe.sharding.compare_every_call = compares;
        const struct twins twins = make_twins(recipe);
        run_steps(twins, 0, 1, 0);
        wanted_refusal = compares ? "compare_every_call" : "max_rows";
        CUDA_OK(cudaGraphExecDestroy(capture(queue_what_is_refused, twins.sharded)));
        OK(optim_release_graphs(twins.sharded->optimizer));
        run_steps(twins, 1, 2, 0);
        free_twins(twins);
    }
}

Test(nccl, takes_any_communicator_and_only_a_context_on_its_gpu) {
    ncclComm_t own = make_nccl(world(), false);
    optim_context_info info = {OPTIM_CONTEXT_INFO_INIT};
    optim_optimizer *optimizer = NULL;
    optim_context *context = NULL;
    int gpus = 0;
    OK(optim_nccl_create(own, NULL, NULL, &adam, &optimizer));
    OK(optim_context_get_info(optim_get_context(optimizer), &info));
    EXPECT(info.backend == OPTIM_BACKEND_CUDA && info.device == test_gpu);
    OK(optim_step(optimizer));
    OK(optim_destroy(optimizer));

    OK(optim_context_create(NULL, &context));
    REFUSED(optim_nccl_create(own, NULL, is_last_rank() ? context : NULL, &adam, &optimizer),
            OPTIM_ERROR_UNSUPPORTED, "needs a context on a GPU");
    OK(optim_context_destroy(context));

    CUDA_OK(cudaGetDeviceCount(&gpus));
    if (gpus > 1) {
        OK(optim_context_create(
            &(optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT, .backend = OPTIM_BACKEND_CUDA,
                                     .device = (test_gpu + is_last_rank()) % gpus},
            &context));
        REFUSED(optim_nccl_create(own, NULL, context, &adam, &optimizer), OPTIM_ERROR_TRANSPORT,
                is_last_rank() ? "but the communicator is on GPU" : "another rank is not ready");
        OK(optim_context_destroy(context));
    }
    NCCL_OK(ncclCommDestroy(own));
}
