/* Failures that only an abort can end. Every rank must get out of its waits, and learn why. */
#include <unistd.h>

#include "emulator_controls.h"
#include "nccl/over_nccl.h"

/* It has taken a step, and the next needs no wait. */
static struct model *make_running_model(double timeout_seconds) {
    struct recipe recipe = steady_recipe();
    recipe.count = 2;
    recipe.sharding.timeout_seconds = timeout_seconds;
    struct model *model = make_model(world(), recipe);
    set_gradients(model, 0, size_of(world()));
    queue_step(model);
    report_of(model);
    return model;
}

/* The wait is the caller's own, so nothing but the watchdog can end it. */
static void expect_aborted(struct model *model, const char *words) {
    optim_report report = {OPTIM_REPORT_INIT};
    CUDA_OK(cudaStreamSynchronize(test_stream()));
    REFUSED(optim_get_report(model->optimizer, &report), OPTIM_ERROR_TRANSPORT, words);
    REFUSED(optim_step(model->optimizer), OPTIM_ERROR_TRANSPORT, "the ranks have aborted");
}

static void expect_abort_and_no_destroy(struct model *model, struct emulated_nccl before) {
    free_model(model);
    EXPECT(emulated_nccl.aborts == before.aborts + 1 && emulated_nccl.destroys == before.destroys);
}

Test(all_ranks_abort, when_one_alone_fails_changes_or_leaves) {
    enum { FAILS, CHANGES, SAVES, LEAVES, WAYS };
    static const char *const words[] = {"with its step: tensor 1", "has changed its tensors",
                                        "has made another call"};
    for (int way = 0; way < WAYS && !is_alone(); way++) {
        const optim_save_options save = {OPTIM_SAVE_OPTIONS_INIT, .path = scratch_path("lonely")};
        struct model *model = make_running_model(INFINITY);
        const struct emulated_nccl before = emulated_nccl;
        if (!is_last_rank()) {
            queue_step(model);
            expect_aborted(model, "has failed, or has not made the same call");
        } else if (way != LEAVES) {
            if (way != SAVES)
                OK(optim_set_grad(model->optimizer, 1,
                                  way == FAILS ? model->tensors[0].data : NULL));
            REFUSED(way == SAVES ? optim_save(model->optimizer, &save)
                                 : optim_step(model->optimizer),
                    OPTIM_ERROR_TRANSPORT, words[way]);
        }
        expect_abort_and_no_destroy(model, before);
    }
}

Test(ranks_stay, when_all_fail_or_change_before_the_same_call) {
    struct model *model = make_running_model(INFINITY);
    const struct emulated_nccl before = emulated_nccl;
    OK(optim_set_grad(model->optimizer, 1, model->tensors[0].data));
    REFUSED(optim_step(model->optimizer), OPTIM_ERROR_OVERLAP, "rank 0: ");
    OK(optim_set_grad(model->optimizer, 1, model->grads[1]));
    OK(optim_set_frozen(model->optimizer, is_last_rank(), true));
    REFUSED(optim_step(model->optimizer), is_alone() ? OPTIM_OK : OPTIM_ERROR_MISMATCH,
            is_alone() ? "" : "frozen");
    OK(optim_set_frozen(model->optimizer, is_last_rank(), false));
    queue_step(model);
    EXPECT(!report_of(model).skipped);
    free_model(model);
    EXPECT(emulated_nccl.aborts == before.aborts && emulated_nccl.destroys == before.destroys + 1);
}

Test(all_ranks_abort, when_each_goes_on_with_another_familiar_call) {
    if (is_alone())
        return;
    struct model *model = make_running_model(INFINITY);
    const struct emulated_nccl before = emulated_nccl;
    for (int64_t id = 0; id < 2; id++)
        OK(optim_apply(model->optimizer, &id, 1, NULL));
    emulated_nccl.hangs_on_mismatch = true;
    OK(optim_apply(model->optimizer, &(int64_t){is_last_rank()}, 1, NULL));
    expect_aborted(model, "has not made the same call");
    emulated_nccl.hangs_on_mismatch = false;
    expect_abort_and_no_destroy(model, before);
}

/* The others hear nothing of it, as over NVLink, so they need their timeout. */
Test(all_ranks_abort, when_nccl_fails_on_one_at_once_or_later) {
    for (int later = 0; later < 2 && !is_alone(); later++) {
        struct model *model = make_running_model(is_last_rank() ? INFINITY : 2);
        const struct emulated_nccl before = emulated_nccl;
        if (is_last_rank())
            *(later ? &emulated_nccl.broken_group : &emulated_nccl.refused_group) =
                before.groups + 3;
        const bool is_refused = is_last_rank() && !later;
        REFUSED(optim_step(model->optimizer), is_refused ? OPTIM_ERROR_TRANSPORT : OPTIM_OK,
                is_refused ? "emulated NCCL error: the cable is out" : "");
        if (!is_refused)
            expect_aborted(model, is_last_rank() ? "emulated remote error" : "timeout_seconds, 2");
        expect_abort_and_no_destroy(model, before);
        MPI_Barrier(world());
    }
}

Test(creation, ends_on_all_ranks_if_nccl_is_old_or_fails_on_one) {
    const optim_shard_options options = {OPTIM_SHARD_OPTIONS_INIT, .timeout_seconds = 1};
    const optim_config config = OPTIM_ADAM_DEFAULTS;
    optim_optimizer *optimizer = NULL;
    emulated_nccl.is_old = is_last_rank();
    REFUSED(create_on_ranks(world(), &options, NULL, &config, &optimizer), OPTIM_ERROR_TRANSPORT,
            is_last_rank() ? "older than 2.26" : "another rank is not ready");
    emulated_nccl.is_old = false;
    emulated_nccl.refused_group = is_last_rank() ? emulated_nccl.groups + 1 : 0;
    REFUSED(create_on_ranks(world(), &options, NULL, &config, &optimizer), OPTIM_ERROR_TRANSPORT,
            is_last_rank() ? "the cable is out" : "timeout_seconds, 1");
}

/* The runner must be asked for the rest by name. */

Test(alone, an_idle_rank_has_no_timeout) {
    struct model *model = make_running_model(1);
    usleep(1300000);
    queue_step(model);
    EXPECT(!report_of(model).skipped);
    free_model(model);
}

/* NCCL's abort does not return while the graph lives. */
Test(alone, a_replay_that_hangs_is_aborted) {
    struct model *model = make_running_model(INFINITY);
    const struct emulated_nccl before = emulated_nccl;
    cudaGraphExec_t graph = capture(queue_step, model);
    emulated_nccl.broken_group = before.groups + 2;
    CUDA_OK(cudaGraphLaunch(graph, test_stream()));
    expect_aborted(model, "emulated remote error");
    CUDA_OK(cudaGraphExecDestroy(graph));
    OK(optim_release_graphs(model->optimizer));
    expect_abort_and_no_destroy(model, before);
}

Test(alone, every_failure_of_cuda_is_reported_and_leaks_nothing) {
    struct recipe recipe = steady_recipe();
    const optim_context_options options = device_options();
    recipe.count = 1;
    recipe.sharding.bucket_bytes = 0;
    OK(optim_context_create(&options, &recipe.context));
    struct model *model = make_buffers(0, recipe);
    int failures = 0;
    for (int64_t failing = 1, has_come = true; has_come; failing++) {
        const struct emulator_counters before = emulator_counts();
        const int64_t aborts = emulated_nccl.aborts;
        emulator_fail_call(failing);
        optim_status status =
            create_on_ranks(world(), NULL, recipe.context, recipe.configs, &model->optimizer);
        optim_tensor tensor = model->tensors[0];
        tensor.grad = model->grads[0];
        tensor.count = 16;
        if (status == OPTIM_OK)
            status = optim_add(model->optimizer, &tensor, NULL);
        for (int step = 0; step < 2 && status == OPTIM_OK; step++)
            status = optim_step(model->optimizer);
        const char *name = emulator_call_name(failing);
        has_come = name != NULL;
        set_scene("call %d, %s", (int)failing, has_come ? name : "none");
        failures += status != OPTIM_OK;
        /* The adapter can do without these. */
        EXPECT(status != OPTIM_OK || !name || strcmp(name, "cudaGetDevice") == 0 ||
               strstr(name, "CaptureMode"));
        emulator_fail_call(0);
        OK(optim_destroy(model->optimizer));
        model->optimizer = NULL;
        CUDA_OK(cudaDeviceSynchronize());
        const struct emulator_counters after = emulator_counts();
        const int64_t left_by_abort = (emulated_nccl.aborts - aborts) * 8192;
        EXPECT(after.device_bytes - before.device_bytes == left_by_abort);
        EXPECT(after.pinned_bytes - before.pinned_bytes == left_by_abort);
        EXPECT(after.events == before.events);
    }
    EXPECT(failures > 100);
    free_model(model);
    OK(optim_context_destroy(recipe.context));
}
