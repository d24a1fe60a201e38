/* Steps are ordered with the other work on the caller's stream. */
#include "fused/slice.h"
#include "gpu/fixture.h"

TEST(streams, a_step_sees_a_gradient_written_just_before_it) {
    const optim_tensor tensor = TENSOR(1000);
    const void *ones = make_gradient(&tensor, 1);
    optim_optimizer *plan = test_plan(&tensor, 1);
    fill(&tensor, G, -1);
    keep_stream_busy();
    CUDA_OK(cudaMemcpyAsync(tensor.grad, ones, 1000 * sizeof(float), cudaMemcpyDeviceToDevice,
                            test_stream()));
    OK(optim_step(plan));
    CUDA_OK(cudaMemsetAsync(tensor.grad, 0, 1000 * sizeof(float), test_stream()));
    ALL_NEAR(&tensor, P, 0.9, 1e-6);
}

enum { TENSORS = 300, STEPS = 5 }; /* more than one launch's arguments can describe */

static uint64_t run_with_changing_gradients(bool waits) {
    optim_tensor tensors[TENSORS];
    void *grads[STEPS + 1] = {NULL};
    for (int id = 0; id < TENSORS; id++)
        tensors[id] = TENSOR(5);
    for (int i = 1; i < LENGTH(grads); i++)
        grads[i] = make_gradient(&tensors[0], i - 2.5);
    optim_optimizer *plan = make_plan(tensors, TENSORS);
    keep_stream_busy();
    for (int step = 0; step < STEPS; step++) {
        for (int id = 0; id < TENSORS; id++)
            OK(optim_set_grad(plan, id, grads[(id + step) % LENGTH(grads)]));
        OK(optim_set_lr(plan, 0, 0.1 / (step + 1)));
        OK(optim_step(plan));
        if (waits)
            CUDA_OK(cudaStreamSynchronize(test_stream()));
    }
    EXPECT(steps_of(&tensors[0]) == STEPS - 1 && steps_of(&tensors[1]) == STEPS);
    const uint64_t result = digest(tensors, TENSORS);
    finish(plan);
    return result;
}

TEST(streams, queued_steps_each_keep_their_own_gradients_and_lr) {
    EXPECT(run_with_changing_gradients(false) == run_with_changing_gradients(true));
}

TEST(streams, every_block_of_a_long_tensor_uses_the_same_step_count) {
    const optim_tensor tensor = TENSOR(20 * CHUNK_ELEMENTS + 1);
    optim_optimizer *plan = test_plan(&tensor, 1);
    for (int step = 0; step < 3; step++)
        OK(optim_step(plan));
    ALL_NEAR(&tensor, P, 0.7, 1e-6);
    EXPECT(steps_of(&tensor) == 3);
}

TEST(streams, later_work_goes_to_a_new_stream) {
    const optim_tensor tensor = TENSOR(100);
    optim_optimizer *plan = test_plan(&tensor, 1);
    cudaStream_t streams[] = {NULL, NULL}; /* the second stays the default stream */
    CUDA_OK(cudaStreamCreateWithFlags(&streams[0], cudaStreamNonBlocking));
    CUDA_OK(cudaStreamSynchronize(test_stream()));
    for (int i = 0; i < LENGTH(streams); i++) {
        /* Work that went to the old stream would end up in this graph, which never runs. */
        OK(optim_context_set_stream(optim_get_context(plan), streams[i]));
        begin_capture();
        OK(optim_set_lr(plan, 0, 0.2 + 0.1 * i));
        OK(optim_step(plan));
        CUDA_OK(cudaGraphExecDestroy(end_capture()));
        CUDA_OK(cudaStreamSynchronize(streams[i]));
    }
    ALL_NEAR(&tensor, P, 0.5, 1e-6);
    CUDA_OK(cudaStreamDestroy(streams[0]));
}

TEST(streams, destroying_an_optimizer_waits_for_its_queued_steps) {
    const optim_tensor tensor = TENSOR(10);
    float weight = 0;
    optim_optimizer *plan = make_plan(&tensor, 1);
    keep_stream_busy();
    OK(optim_step(plan));
    OK(optim_step(plan));
    OK(optim_destroy(plan));
    /* The default stream is not ordered with the steps. */
    CUDA_OK(cudaMemcpyAsync(&weight, tensor.data, sizeof weight, cudaMemcpyDefault, NULL));
    CUDA_OK(cudaStreamSynchronize(NULL));
    NEAR(weight, 0.8, 1e-6);
}
