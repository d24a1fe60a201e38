/* Steps that are captured in a CUDA graph and replayed. */
#include "fused/table.h"
#include "gpu/fixture.h"

Test(graphs, capture_does_nothing_and_each_replay_is_the_next_step) {
    const optim_tensor tensors[] = {TENSOR(2 * CHUNK_ELEMENTS + 3), TENSOR(7, OPTIM_F64)};
    optim_optimizer *plan = make_plan(tensors, LENGTH(tensors));
    cudaGraphExec_t graph = capture_step(plan);
    EXPECT(steps_of(&tensors[0]) == 0);
    replay(graph, 4);
    for (int i = 0; i < LENGTH(tensors); i++) {
        ALL_NEAR(&tensors[i], P, 0.6, 1e-6);
        EXPECT(steps_of(&tensors[i]) == 4);
    }
    release_graph(graph, plan);
    finish(plan);
}

Test(graphs, a_new_lr_config_and_lr_scale_reach_later_replays) {
    const optim_tensor tensors[] = {TENSOR(10), TENSOR(10)};
    optim_config config = base_config();
    optim_optimizer *plan = make_plan(tensors, LENGTH(tensors));
    cudaGraphExec_t graph = capture_step(plan);
    keep_stream_busy();
    replay(graph, 1);
    OK(optim_set_lr(plan, 0, 0.01));
    replay(graph, 1);
    OK(optim_set_lr_scale(plan, 1, 3));
    replay(graph, 1);
    config.lr = 0.001;
    OK(optim_set_config(plan, 0, &config));
    replay(graph, 1);
    ALL_NEAR(&tensors[0], P, 1 - 0.1 - 0.01 - 0.01 - 0.001, 1e-6);
    ALL_NEAR(&tensors[1], P, 1 - 0.1 - 0.01 - 0.03 - 0.003, 1e-6);
    release_graph(graph, plan);
    finish(plan);
}

Test(graphs, each_replay_reads_the_skip_flag) {
    const optim_tensor tensor = TENSOR(10);
    int32_t *skip = make_buffer(sizeof *skip, 0);
    optim_report report = {OPTIM_REPORT_INIT};
    optim_optimizer *plan = make_plan(&tensor, 1);
    OK(optim_set_step_options(plan, &(optim_step_options){OPTIM_STEP_OPTIONS_INIT, .skip = skip}));
    cudaGraphExec_t graph = capture_step(plan);
    for (int32_t flag = 0; flag < 2; flag++) {
        to_device(skip, &flag, sizeof flag);
        replay(graph, 1);
        OK(optim_get_report(plan, &report));
        EXPECT(report.skipped == flag && steps_of(&tensor) == 1);
    }
    release_graph(graph, plan);
    finish(plan);
}

/* Choices 0 and 1 may come from graphs. Choice 1 leaves the first tensor out. */
static void choose_gradients(optim_optimizer *plan, void *const *grads, int choice) {
    OK(optim_set_grad(plan, 0, choice == 1 ? NULL : grads[choice]));
    OK(optim_set_grad(plan, 1, grads[choice]));
}

static uint64_t run_mixture(bool with_graphs) {
    static const int choices[] = {2, 0, 2, 1, 0, 0, 2, 2, 1, 2};
    const optim_tensor tensors[] = {TENSOR(50), TENSOR(50)};
    void *grads[] = {make_gradient(tensors, 1), make_gradient(tensors, -3),
                     make_gradient(tensors, 7)};
    optim_optimizer *plan = make_plan(tensors, LENGTH(tensors));
    cudaGraphExec_t graphs[2] = {NULL, NULL};
    OK(optim_step(plan));
    for (int choice = 0; with_graphs && choice < LENGTH(graphs); choice++) {
        choose_gradients(plan, grads, choice);
        graphs[choice] = capture_step(plan);
    }
    for (int i = 0; i < LENGTH(choices); i++) {
        if (with_graphs && choices[i] < LENGTH(graphs)) {
            replay(graphs[choices[i]], 1);
        } else {
            choose_gradients(plan, grads, choices[i]);
            OK(optim_step(plan));
        }
    }
    const uint64_t result = digest(tensors, LENGTH(tensors));
    for (int choice = 0; with_graphs && choice < LENGTH(graphs); choice++)
        release_graph(graphs[choice], plan);
    finish(plan);
    return result;
}

Test(graphs, two_graphs_and_eager_steps_each_keep_their_own_gradients) {
    EXPECT(run_mixture(true) == run_mixture(false));
}

Test(graphs, a_step_after_release_does_not_use_the_gradients_of_the_last_replay) {
    const optim_tensor tensor = TENSOR(10);
    void *zeros = make_gradient(&tensor, 0);
    optim_optimizer *plan = make_plan(&tensor, 1);
    cudaGraphExec_t graph = capture_step(plan);
    OK(optim_set_grad(plan, 0, zeros));
    OK(optim_step(plan));
    replay(graph, 1);
    release_graph(graph, plan);
    OK(optim_step(plan));
    ALL_NEAR(&tensor, M, 0.09, 1e-7);
    finish(plan);
}
