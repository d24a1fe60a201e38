/* What a replay does besides the step itself. */
#include <emulator_controls.h>

#include "gpu/fixture.h"

enum { TENSORS = 600, COUNT = 4 }; /* more than one launch's arguments can describe */

static optim_optimizer *make_views(const optim_tensor *flat) {
    optim_optimizer *optimizer = test_optimizer(base_config());
    add_views(optimizer, flat, COUNT);
    OK(optim_prepare(optimizer));
    return optimizer;
}

static int64_t nodes_replayed(cudaGraphExec_t graph) {
    const int64_t before = emulator_counts().replayed;
    replay(graph, 1);
    return emulator_counts().replayed - before;
}

TEST(graph_costs, a_replay_is_two_launches_whatever_steps_come_between) {
    const optim_tensor flat = TENSOR((int64_t)TENSORS * COUNT);
    optim_optimizer *optimizer = make_views(&flat);
    const int64_t allocations = emulator_counts().allocations;
    cudaGraphExec_t graph = capture_step(optimizer);
    EXPECT(emulator_counts().allocations == allocations && nodes_replayed(graph) == 2);

    OK(optim_set_frozen(optimizer, 0, true));
    OK(optim_step(optimizer));
    EXPECT(nodes_replayed(graph) == 2);
    const int64_t launches = emulator_counts().launches;
    OK(optim_step(optimizer));
    EXPECT(emulator_counts().launches == launches + 2);
    NEAR(at(&flat, P, 0), 0.8, 1e-6);
    NEAR(at(&flat, P, flat.count - 1), 0.6, 1e-6);
    release_graph(graph, optimizer);
}

TEST(graph_costs, equal_lists_share_their_room_and_a_release_frees_it) {
    enum { GRAPHS = 20 };
    const optim_tensor flat = TENSOR((int64_t)TENSORS * COUNT);
    optim_optimizer *optimizer = make_views(&flat);
    for (int round = 0; round < GRAPHS; round++) {
        cudaGraphExec_t graph = capture_step(optimizer);
        EXPECT(nodes_replayed(graph) == 2);
        if (round < GRAPHS / 2) {
            CUDA_OK(cudaGraphExecDestroy(graph));
        } else {
            release_graph(graph, optimizer);
            OK(optim_set_frozen(optimizer, round, true));
        }
    }
}
