/* `make bench-nccl`: the sharded step on this machine's GPUs, against all-reduce and a full step.
 */
#include <stdio.h>
#include <stdlib.h>

#include "../examples/ranks/gpus.h"
#include "model.h"

enum { MIB = 1 << 20, SAMPLES = 256 };
enum { OVERLAPPED, IN_TURN, NATIVE, FIRST_ALL_REDUCE, STRATEGIES = FIRST_ALL_REDUCE + 2 };

static const double TARGET = 1.3;

static struct gpus gpus;
static cudaStream_t stream;
static optim_context *context;

/* On the GPU. */
static struct scalars {
    double averaging;
    float barrier;
} * scalars;

static void check_cuda(cudaError_t error) {
    if (error != cudaSuccess)
        fail("CUDA: %s", cudaGetErrorString(error));
}

static void *allocate_on_gpu(size_t bytes) {
    void *memory = NULL;
    check_cuda(cudaMalloc(&memory, bytes));
    return memory;
}

static void copy(void *to, const void *from, size_t bytes) {
    check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    check_cuda(cudaStreamSynchronize(stream));
}

static void all_reduce(float *values, int64_t count) {
    check_nccl(ncclAllReduce(values, values, (size_t)count, ncclFloat32, ncclSum, gpus.communicator,
                             stream));
}

static void fill_on_gpu(float *to, int64_t count, float scale, uint32_t seed) {
    float *values = fill_values(allocate(count, sizeof(float)), count, scale, seed);
    copy(to, values, (size_t)count * sizeof(float));
    free(values);
}

struct strategy {
    const char *name;
    int64_t piece_bytes; /* of each all-reduce; 0 for a sharded step */
    const struct model *model;
    const float *fresh_grads;
    optim_optimizer *optimizer;
    cudaGraph_t graph;
    cudaGraphExec_t replayable;
};

/* All-reduce overwrites them. The ranks then start together. */
static void refill_gradients(void *argument) {
    const struct strategy *strategy = argument;
    copy(strategy->model->tensors->grad, strategy->fresh_grads,
         (size_t)strategy->model->workload.elements * sizeof(float));
    all_reduce(&scalars->barrier, 1);
    check_cuda(cudaStreamSynchronize(stream));
}

static void queue_step(const struct strategy *strategy) {
    float *grads = strategy->model->tensors->grad;
    const int64_t elements = strategy->model->workload.elements;
    const int64_t piece = strategy->piece_bytes / (int64_t)sizeof(float);
    for (int64_t first = 0; piece > 0 && first < elements; first += piece)
        all_reduce(grads + first, smaller(piece, elements - first));
    step_optimizer(strategy->optimizer);
}

static void take_step(void *argument) {
    const struct strategy *strategy = argument;
    if (strategy->replayable)
        check_cuda(cudaGraphLaunch(strategy->replayable, stream));
    else
        queue_step(strategy);
    check_cuda(cudaStreamSynchronize(stream));
}

static void capture(struct strategy *strategy) {
    check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    queue_step(strategy);
    check_cuda(cudaStreamEndCapture(stream, &strategy->graph));
    check_cuda(cudaGraphInstantiateWithFlags(&strategy->replayable, strategy->graph, 0));
}

/* After all-reduce it is a plain optimizer, which averages the summed gradient at no cost. */
static optim_optimizer *make_optimizer(const struct model *model, int strategy) {
    const bool is_sharded = strategy < FIRST_ALL_REDUCE;
    const optim_step_options step = {OPTIM_STEP_OPTIONS_INIT, .max_grad_norm = options.clip,
                                     .grad_multiplier = is_sharded ? NULL : &scalars->averaging};
    const optim_shard_options sharding = {
        OPTIM_SHARD_OPTIONS_INIT, .bucket_bytes = options.bucket_bytes,
        .buckets_in_flight = strategy == IN_TURN ? 1 : options.in_flight,
        .native_collectives = strategy == NATIVE};
    optim_optimizer *made = NULL;
    require(is_sharded
                ? optim_nccl_create(gpus.communicator, &sharding, context, &model->config, &made)
                : optim_create(context, &model->config, &made));
    require(optim_set_step_options(made, &step));
    model_add_to(model, made);
    return made;
}

/* A first step moves a weight by about 1e-3. The tolerance is for the order of NCCL's sums. */
static void require_agreement(struct strategy *strategies) {
    float wanted[SAMPLES], *weights = strategies->model->tensors->data;
    const int64_t elements = strategies->model->workload.elements;
    for (int i = 0; i <= FIRST_ALL_REDUCE; i++) {
        double distance = 0;
        fill_on_gpu(weights, elements, WEIGHT_SCALE, 1);
        refill_gradients(&strategies[i]);
        take_step(&strategies[i]);
        for (int sample = 0; sample < SAMPLES; sample++) {
            float found = 0;
            copy(&found, &weights[elements * sample / SAMPLES], sizeof found);
            wanted[sample] = i == 0 ? found : wanted[sample];
            distance += fabs((double)(found - wanted[sample])) / SAMPLES;
        }
        if (!(distance < 1e-7))
            fail("'%s' is %g a weight away from '%s'", strategies[i].name, distance,
                 strategies->name);
    }
}

/* A step that was skipped or aborted would look fast. */
static void require_whole_step(const struct strategy *strategy) {
    optim_report report = {OPTIM_REPORT_INIT};
    require(optim_get_report(strategy->optimizer, &report));
    if (report.skipped)
        fail("'%s' has skipped a step, for reasons %u", strategy->name, report.skip_reasons);
}

static void time_strategies(struct strategy *strategies, const char *launch) {
    struct implementation timed[STRATEGIES];
    for (int i = 0; i < STRATEGIES; i++)
        timed[i] = (struct implementation){strategies[i].name, take_step, &strategies[i],
                                           refill_gradients, .repeats = 1};
    time_rounds(timed, STRATEGIES, options.warm_up);
    time_rounds(timed, STRATEGIES, options.rounds);
    const struct implementation *baseline = &timed[FIRST_ALL_REDUCE];
    for (int i = FIRST_ALL_REDUCE; i < STRATEGIES; i++)
        if (median_seconds(&timed[i]) < median_seconds(baseline))
            baseline = &timed[i];
    for (int i = 0; i < STRATEGIES; i++) {
        const double gain = time_ratio(baseline, &timed[i]);
        require_whole_step(&strategies[i]);
        REPORT_ROW(
            TEXT("workload", 9, strategies->model->workload.name), TEXT("launch", 6, launch),
            TEXT("contender", 27, timed[i].name), NUMBER("ms", 3, 1e3 * median_seconds(&timed[i])),
            NUMBER("spread_pct", 1, spread_percent(&timed[i])), NUMBER("over_all_reduce", 2, gain),
            NUMBER("over_in_turn", 2, time_ratio(&timed[IN_TURN], &timed[i])),
            NUMBER("gpu_mb", 1, (double)memory_of(strategies[i].optimizer).on_gpu / 1e6),
            i == OVERLAPPED && gpus.count > 1 ? RESULT(gain >= TARGET) : NO_RESULT);
    }
}

static void section_steps(const char *workload) {
    /* One flat buffer of each kind, which lets all-reduce take pieces of any size. */
    const int64_t elements = list_tensors(workload, NULL).elements;
    const size_t bytes = (size_t)elements * sizeof(float);
    float *weights = allocate_on_gpu(bytes), *grads = allocate_on_gpu(bytes);
    float *fresh = allocate_on_gpu(bytes);
    fill_on_gpu(fresh, elements, GRADIENT_SCALE, 2 + (uint32_t)gpus.own);
    struct model model = model_over(workload, weights, grads);
    model.config.amsgrad = options.amsgrad;
    model.optimizer = make_optimizer(&model, FIRST_ALL_REDUCE);
    struct strategy strategies[STRATEGIES] = {
        {.name = "sharded, overlapped"},
        {.name = "sharded, in turn"},
        {.name = "sharded, native collectives"},
        {.name = "all-reduce at once, step", .piece_bytes = (int64_t)bytes},
        {.name = "all-reduce 25 MiB, step", .piece_bytes = 25 * (int64_t)MIB}};
    for (int i = 0; i < STRATEGIES; i++) {
        strategies[i].model = &model;
        strategies[i].fresh_grads = fresh;
        strategies[i].optimizer =
            i < FIRST_ALL_REDUCE ? make_optimizer(&model, i) : model.optimizer;
    }
    require_agreement(strategies);

    time_strategies(strategies, "calls");
    for (int i = 0; i < STRATEGIES; i++)
        capture(&strategies[i]);
    time_strategies(strategies, "graph");

    for (int i = 0; i < STRATEGIES; i++) {
        check_cuda(cudaGraphExecDestroy(strategies[i].replayable));
        check_cuda(cudaGraphDestroy(strategies[i].graph));
        require(optim_release_graphs(strategies[i].optimizer));
        require(i < FIRST_ALL_REDUCE ? optim_destroy(strategies[i].optimizer) : OPTIM_OK);
    }
    model_destroy(&model);
    check_cuda(cudaFree(weights));
    check_cuda(cudaFree(grads));
    check_cuda(cudaFree(fresh));
}

static void report_facts(void) {
    optim_context_info info = {OPTIM_CONTEXT_INFO_INIT};
    require(optim_context_get_info(context, &info));
    report_fact(TEXT("gpu", 0, info.name));
    report_fact(NUMBER("ranks", 0, gpus.count));
    report_fact(NUMBER("repeats", 0, options.rounds));
}

int main(int argc, char **argv) {
    const struct section sections[] = {
        {"steps", "One AdamW step in f32, with its communication", "gpt2", section_steps}, {0}};
    const struct program program = {
        "It starts a process for each GPU. Each step is timed on rank 0's host, as calls and as a\n"
        "graph. The two speed-ups are over the fastest all-reduce, and over one bucket at a time,\n"
        "whose phases do not overlap. On two or more GPUs, the target for the first is 1.3.",
        "--warm-up,--repeats,--bucket-bytes,--in-flight,--amsgrad,--clip,--gpus", report_facts,
        sections};
    read_options(&program, argc, argv);
    gpus = gpus_start(options.gpus);
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    require(optim_context_create(&(optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT,
                                                          .backend = OPTIM_BACKEND_CUDA,
                                                          .device = gpus.own, .stream = stream},
                                 &context));
    scalars = allocate_on_gpu(sizeof *scalars);
    copy(scalars, &(struct scalars){.averaging = 1.0 / gpus.count}, sizeof *scalars);
    run_sections(&program);
    require(optim_context_destroy(context));
    gpus_end(gpus);
    return 0;
}
