#include "gpu/fixture.h"

void add_views(optim_optimizer *optimizer, const optim_tensor *flat, int64_t count) {
    for (int64_t first = 0; first < flat->count; first += count) {
        const optim_tensor view = {OPTIM_TENSOR_INIT, .data = (float *)flat->data + first,
                                   .grad = (float *)flat->grad + first, .count = count};
        OK(optim_add(optimizer, &view, NULL));
    }
}

void finish(optim_optimizer *optimizer) {
    OK(optim_destroy(optimizer));
    release_buffers();
}

void *make_gradient(const optim_tensor *tensor, double value) {
    optim_tensor holder = *tensor;
    holder.grad = make_buffer((size_t)tensor->count * sizeof(float), 0);
    fill(&holder, G, value);
    return holder.grad;
}

void clip_and_scale(optim_optimizer *optimizer) {
    const optim_step_options options = {OPTIM_STEP_OPTIONS_INIT, .max_grad_norm = 1,
                                        .zero_grad = true};
    optim_loss_scaling scaling = OPTIM_LOSS_SCALING_DEFAULTS;
    scaling.scale = FIRST_LOSS_SCALE;
    scaling.growth_interval = 2;
    OK(optim_set_step_options(optimizer, &options));
    OK(optim_set_loss_scaling(optimizer, &scaling));
}

void keep_stream_busy(void) {
    enum { BYTES = 4096, MEMSETS = 500 };
    void *scratch = make_buffer(BYTES, 0);
    for (int i = 0; i < MEMSETS; i++)
        CUDA_OK(cudaMemsetAsync(scratch, i, BYTES, test_stream()));
}

void begin_capture(void) {
    CUDA_OK(cudaStreamBeginCapture(test_stream(), cudaStreamCaptureModeGlobal));
}

cudaGraphExec_t end_capture(void) {
    cudaGraph_t graph = NULL;
    cudaGraphExec_t executable = NULL;
    CUDA_OK(cudaStreamEndCapture(test_stream(), &graph));
    CUDA_OK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    CUDA_OK(cudaGraphDestroy(graph));
    return executable;
}

cudaGraphExec_t capture_step(optim_optimizer *optimizer) {
    begin_capture();
    OK(optim_step(optimizer));
    return end_capture();
}

void replay(cudaGraphExec_t graph, int times) {
    for (int i = 0; i < times; i++)
        CUDA_OK(cudaGraphLaunch(graph, test_stream()));
}

void release_graph(cudaGraphExec_t graph, optim_optimizer *optimizer) {
    CUDA_OK(cudaStreamSynchronize(test_stream()));
    CUDA_OK(cudaGraphExecDestroy(graph));
    OK(optim_release_graphs(optimizer));
}

int current_device(void) {
    int device = -1;
    CUDA_OK(cudaGetDevice(&device));
    return device;
}
