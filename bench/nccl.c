/* `make bench-nccl`: the sharded step on all GPUs, against all-reduce and a full step. */
#include "../examples/ranks/gpus.h"
#include "sharded.h"

static const double least_gain = 1.3;

static struct gpus gpus;
static cudaStream_t stream;
static optim_context *context;
static cudaGraphExec_t graphs[MOST_STRATEGIES];

static void check_cuda(cudaError_t error) {
    if (error != cudaSuccess)
        fail("CUDA: %s", cudaGetErrorString(error));
}

void *allocate_on_device(size_t bytes) {
    void *memory = NULL;
    check_cuda(cudaMalloc(&memory, bytes));
    return memory;
}

void release_on_device(void *memory) {
    check_cuda(cudaFree(memory));
}

void copy_and_wait(void *to, const void *from, size_t bytes) {
    check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    wait_for_step();
}

void all_reduce(float *values, int64_t count) {
    check_nccl(ncclAllReduce(values, values, (size_t)count, ncclFloat32, ncclSum, gpus.communicator,
                             stream));
}

void wait_for_step(void) {
    check_cuda(cudaStreamSynchronize(stream));
}

optim_status create_sharded(const optim_shard_options *sharding, const optim_config *config,
                            optim_optimizer **optimizer) {
    return optim_nccl_create(gpus.communicator, sharding, context, config, optimizer);
}

static cudaGraphExec_t capture(const struct strategy *strategy) {
    cudaGraph_t graph = NULL;
    cudaGraphExec_t replayable = NULL;
    check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    queue_step(strategy);
    check_cuda(cudaStreamEndCapture(stream, &graph));
    check_cuda(cudaGraphInstantiateWithFlags(&replayable, graph, 0));
    check_cuda(cudaGraphDestroy(graph));
    return replayable;
}

static void replay_step(void *argument) {
    const struct strategy *strategy = argument;
    check_cuda(cudaGraphLaunch(graphs[strategy - strategy->comparison->strategies], stream));
    wait_for_step();
}

static void time_launches(struct comparison *steps, const char *launch, void (*step)(void *)) {
    time_strategies(steps, step);
    for (int i = 0; i < steps->count; i++) {
        const struct strategy *each = &steps->strategies[i];
        REPORT_ROW(TEXT("workload", 9, steps->model.workload.name), TEXT("launch", 6, launch),
                   TIMING_CELLS(each),
                   NUMBER("gpu_mb", 1, (double)memory_of(each->optimizer).on_gpu / 1e6),
                   i == 0 && gpus.count > 1 ? RESULT(each->over_all_reduce >= least_gain)
                                            : NO_RESULT);
    }
}

static void section_steps(const char *workload) {
    struct comparison steps = {
        gpus.own, gpus.count, context,
        .strategies = {{.name = "sharded, overlapped"},
                       {"sharded, in turn", .in_turn = true},
                       {"sharded, native collectives", .native = true},
                       {"all-reduce at once, step", .piece_bytes = INT64_MAX},
                       {"all-reduce 25 MiB, step", .piece_bytes = 25 * (int64_t)MIB}}};
    start_comparison(&steps, workload);
    time_launches(&steps, "calls", take_step);
    for (int i = 0; i < steps.count; i++)
        graphs[i] = capture(&steps.strategies[i]);
    time_launches(&steps, "graph", replay_step);
    for (int i = 0; i < steps.count; i++) {
        check_cuda(cudaGraphExecDestroy(graphs[i]));
        require(optim_release_graphs(steps.strategies[i].optimizer));
    }
    end_comparison(&steps);
}

static void report_facts(void) {
    optim_context_info info = {OPTIM_CONTEXT_INFO_INIT};
    require(optim_context_get_info(context, &info));
    report_fact(TEXT("gpu", 0, info.name));
    report_fact(NUMBER("ranks", 0, gpus.count));
    report_fact(NUMBER("rounds", 0, options.rounds));
}

int main(int argc, char **argv) {
    const struct section sections[] = {
        {"steps", "One AdamW step in f32, with its communication", "gpt2", section_steps}, {0}};
    const struct program program = {
        "It starts a process for each GPU. Each step is timed on rank 0's host, as calls and as a\n"
        "graph. The two speed-ups are over the fastest all-reduce, and over one bucket at a time,\n"
        "whose phases do not overlap. On two or more GPUs, the target for the first is 1.3.",
        SHARDED_OPTIONS ",--gpus", report_facts, sections};
    read_options(&program, argc, argv);
    gpus = gpus_start(options.gpus);
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    require(optim_context_create(&(optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT,
                                                          .backend = OPTIM_BACKEND_CUDA,
                                                          .device = gpus.own, .stream = stream},
                                 &context));
    run_sections(&program);
    require(optim_context_destroy(context));
    gpus_end(gpus);
    return 0;
}
