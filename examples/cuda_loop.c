/* Least squares on a GPU. One training step is captured in a CUDA graph, and then replayed with a
 * new learning rate each time. With --in-backward, each tensor is updated on a second stream as
 * soon as its gradient is ready, and two gradient buffers serve them all.
 *
 * Built with SHARDED, it runs on several GPUs, each with samples of its own. The optimizer is then
 * made by another call, and nothing else about it changes. */
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <math.h>
#include <optim.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef SHARDED
#include "ranks/gpus.h"
#define GPUS_USAGE " [--gpus COUNT]"
#else
struct gpus {
    int own, count;
};
#define GPUS_USAGE ""
#endif

enum { SAMPLES = 512, FEATURES = 64, STEPS = 300, WARM_UP_STEPS = 20, REPORT_EVERY = 50 };

/* The weights are cut into tensors, which stand for the layers of a larger model. */
enum { TENSORS = 4, WIDTH = FEATURES / TENSORS, SHARED_GRADS = 2 };

struct settings {
    optim_format moments;
    bool in_backward, offload;
    struct gpus gpus;
};

struct problem {
    float inputs[FEATURES][SAMPLES]; /* column-major, as cuBLAS has it */
    float targets[SAMPLES], residuals[SAMPLES];
    float weights[FEATURES], grads[TENSORS][WIDTH];
};

struct trainer {
    bool in_backward;
    cudaStream_t stream, update_stream;
    cudaEvent_t gradient_ready, updated[TENSORS];
    cublasHandle_t blas;
    optim_optimizer *optimizer;
    struct problem *problem; /* on the GPU */
};

static _Noreturn void fail(const char *who, const char *why) {
    fprintf(stderr, "%s: %s\n", who, why);
    exit(EXIT_FAILURE);
}

static void check_optim(optim_status status) {
    if (status != OPTIM_OK)
        fail(optim_status_name(status), optim_last_error());
}

static void check_cuda(cudaError_t error) {
    if (error != cudaSuccess)
        fail("CUDA", cudaGetErrorString(error));
}

static void check_blas(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS)
        fail("cuBLAS", cublasGetStatusString(status));
}

/* In [-1, 1), and the same in every run. */
static float random_value(void) {
    static uint32_t state = 1;
    state = state * 1664525U + 1013904223U;
    return (float)(state >> 8) * 0x1p-23F - 1;
}

/* Some weights fit the targets exactly, so the loss can fall to 0. */
static void upload_problem(const struct trainer *trainer, int rank) {
    static struct problem problem;
    for (int feature = 0; feature < FEATURES; feature++) {
        const float true_weight = random_value();
        for (int i = 0; i < SAMPLES; i++) {
            const int sample = (i + rank * feature) % SAMPLES;
            problem.inputs[feature][sample] = random_value();
            problem.targets[sample] += true_weight * problem.inputs[feature][sample];
        }
    }
    check_cuda(cudaMemcpyAsync(trainer->problem, &problem, sizeof problem, cudaMemcpyHostToDevice,
                               trainer->stream));
}

static float *grad_of(const struct trainer *trainer, int64_t id) {
    return trainer->problem->grads[trainer->in_backward ? id % SHARED_GRADS : id];
}

static optim_optimizer *create_optimizer(const struct trainer *trainer, struct settings settings) {
    const optim_context_options options = {OPTIM_CONTEXT_OPTIONS_INIT,
                                           .backend = OPTIM_BACKEND_CUDA,
                                           .device = settings.gpus.own, .stream = trainer->stream};
    optim_config config = OPTIM_ADAM_DEFAULTS;
    config.lr = 0; /* where the schedule starts */
    config.offload = settings.offload;

    optim_context *context = NULL;
    optim_optimizer *optimizer = NULL;
    check_optim(optim_context_create(&options, &context));
#ifdef SHARDED
    check_optim(optim_nccl_create(settings.gpus.communicator, NULL, context, &config, &optimizer));
#else
    /* A norm of all gradients would come too late, so each tensor is clipped by its own. */
    config.max_tensor_norm = settings.in_backward ? 0.5 : 0;
    check_optim(optim_create(context, &config, &optimizer));
#endif
    optim_context_destroy(context); /* the optimizer keeps it alive */
    for (int64_t id = 0; id < TENSORS; id++) {
        const optim_tensor tensor = {OPTIM_TENSOR_INIT,
                                     .data = &trainer->problem->weights[id * WIDTH],
                                     .grad = grad_of(trainer, id),
                                     .count = WIDTH,
                                     .moment1_format = settings.moments,
                                     .moment2_format = settings.moments};
        check_optim(optim_add(optimizer, &tensor, NULL));
    }
    return optimizer;
}

static struct trainer create_trainer(struct settings settings) {
    struct trainer trainer = {.in_backward = settings.in_backward};
    int32_t devices = 0;
    check_optim(optim_device_count(OPTIM_BACKEND_CUDA, &devices)); /* says why if there is none */
    check_cuda(cudaStreamCreateWithFlags(&trainer.stream, cudaStreamNonBlocking));
    /* Updates should not queue behind the backward pass's products. */
    int least = 0, greatest = 0;
    check_cuda(cudaDeviceGetStreamPriorityRange(&least, &greatest));
    check_cuda(
        cudaStreamCreateWithPriority(&trainer.update_stream, cudaStreamNonBlocking, greatest));
    check_cuda(cudaEventCreateWithFlags(&trainer.gradient_ready, cudaEventDisableTiming));
    for (int id = 0; id < TENSORS; id++)
        check_cuda(cudaEventCreateWithFlags(&trainer.updated[id], cudaEventDisableTiming));
    check_blas(cublasCreate(&trainer.blas));
    check_blas(cublasSetStream(trainer.blas, trainer.stream));
    check_cuda(cudaMalloc((void **)&trainer.problem, sizeof *trainer.problem));
    upload_problem(&trainer, settings.gpus.own);
    trainer.optimizer = create_optimizer(&trainer, settings);
    return trainer;
}

static void destroy_trainer(const struct trainer *trainer) {
    check_optim(optim_destroy(trainer->optimizer)); /* before the stream, which it still uses */
    check_blas(cublasDestroy(trainer->blas));
    check_cuda(cudaFree(trainer->problem));
    for (int id = 0; id < TENSORS; id++)
        check_cuda(cudaEventDestroy(trainer->updated[id]));
    check_cuda(cudaEventDestroy(trainer->gradient_ready));
    check_cuda(cudaStreamDestroy(trainer->update_stream));
    check_cuda(cudaStreamDestroy(trainer->stream));
}

/* residuals = inputs * weights - targets */
static void queue_forward(const struct trainer *trainer) {
    const float one = 1, minus_one = -1;
    struct problem *p = trainer->problem;
    check_cuda(cudaMemcpyAsync(p->residuals, p->targets, sizeof p->targets,
                               cudaMemcpyDeviceToDevice, trainer->stream));
    check_blas(cublasSgemv(trainer->blas, CUBLAS_OP_N, SAMPLES, FEATURES, &one, p->inputs[0],
                           SAMPLES, p->weights, 1, &minus_one, p->residuals, 1));
}

/* grad = inputs' * residuals / SAMPLES, for one tensor's features */
static void queue_gradient(const struct trainer *trainer, int64_t id) {
    const float zero = 0, mean = 1.0F / SAMPLES;
    struct problem *p = trainer->problem;
    check_blas(cublasSgemv(trainer->blas, CUBLAS_OP_T, SAMPLES, WIDTH, &mean, p->inputs[id * WIDTH],
                           SAMPLES, p->residuals, 1, &zero, grad_of(trainer, id), 1));
}

/* In a deeper model, queue all that still reads a layer's weights before `gradient_ready`. */
static void queue_backward_with_updates(const struct trainer *trainer) {
    optim_context *context = optim_get_context(trainer->optimizer);
    check_optim(optim_context_set_stream(context, trainer->update_stream));
    for (int64_t id = TENSORS - 1; id >= 0; id--) {
        if (id + SHARED_GRADS < TENSORS) /* that update reads the buffer which is wanted now */
            check_cuda(
                cudaStreamWaitEvent(trainer->stream, trainer->updated[id + SHARED_GRADS], 0));
        queue_gradient(trainer, id);
        check_cuda(cudaEventRecord(trainer->gradient_ready, trainer->stream));
        check_cuda(cudaStreamWaitEvent(trainer->update_stream, trainer->gradient_ready, 0));
        check_optim(optim_apply(trainer->optimizer, &id, 1, NULL));
        check_cuda(cudaEventRecord(trainer->updated[id], trainer->update_stream));
    }
    check_cuda(cudaStreamWaitEvent(trainer->stream, trainer->updated[0], 0));
    check_optim(optim_context_set_stream(context, trainer->stream));
}

static void queue_step(const struct trainer *trainer) {
    queue_forward(trainer);
    if (trainer->in_backward) {
        queue_backward_with_updates(trainer);
        return;
    }
    for (int64_t id = 0; id < TENSORS; id++)
        queue_gradient(trainer, id);
    check_optim(optim_step(trainer->optimizer));
}

static cudaGraphExec_t capture_step(const struct trainer *trainer) {
    cudaGraph_t graph;
    cudaGraphExec_t replayable;
    check_cuda(cudaStreamBeginCapture(trainer->stream, cudaStreamCaptureModeGlobal));
    queue_step(trainer);
    check_cuda(cudaStreamEndCapture(trainer->stream, &graph));
    check_cuda(cudaGraphInstantiateWithFlags(&replayable, graph, 0));
    check_cuda(cudaGraphDestroy(graph));
    return replayable;
}

/* The only place where the loop waits for the GPU. */
static double report_loss(const struct trainer *trainer, int step) {
    float residuals[SAMPLES];
    check_cuda(cudaMemcpyAsync(residuals, trainer->problem->residuals, sizeof residuals,
                               cudaMemcpyDeviceToHost, trainer->stream));
    check_cuda(cudaStreamSynchronize(trainer->stream));
    double loss = 0;
    for (int sample = 0; sample < SAMPLES; sample++)
        loss += pow((double)residuals[sample], 2) / (2 * SAMPLES);
    printf("step %3d  loss %.3e\n", step, loss);
    return loss;
}

/* A linear warm-up, times a linear decay. */
static double learning_rate(int step) {
    return 0.05 * fmin((double)step / WARM_UP_STEPS, 1) * (1 - (double)step / STEPS);
}

/* OPTIM_FORMAT_DEFAULT for an unknown name. */
static optim_format format_named(const char *name) {
    static const char *const names[] = {[OPTIM_FORMAT_FULL] = "f32",
                                        [OPTIM_FORMAT_BF16] = "bf16",
                                        [OPTIM_FORMAT_8BIT] = "8bit",
                                        [OPTIM_FORMAT_4BIT] = "4bit"};
    for (optim_format format = OPTIM_FORMAT_FULL; format <= OPTIM_FORMAT_4BIT; format++)
        if (names[format] && strcmp(name, names[format]) == 0)
            return format;
    return OPTIM_FORMAT_DEFAULT;
}

/* 0 unless the text is a small number above that. */
static int count_in(const char *text) {
    char *end = NULL;
    const long count = strtol(text, &end, 10);
    return *end == '\0' && count > 0 && count <= INT16_MAX ? (int)count : 0;
}

static struct settings parse_settings(int argc, char **argv) {
    struct settings settings = {.moments = OPTIM_FORMAT_FULL};
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--in-backward") == 0)
            settings.in_backward = true;
        else if (strcmp(argv[i], "--offload") == 0)
            settings.offload = true;
        else if (strcmp(argv[i], "--moments") == 0 && i + 1 < argc && format_named(argv[i + 1]))
            settings.moments = format_named(argv[++i]);
        else if (*GPUS_USAGE && strcmp(argv[i], "--gpus") == 0 && i + 1 < argc &&
                 count_in(argv[i + 1]))
            settings.gpus.count = count_in(argv[++i]);
        else
            fail("usage", "cuda_loop [--in-backward] [--offload] [--moments FORMAT]" GPUS_USAGE
                          ", where FORMAT is f32, bf16, 8bit or 4bit");
    }
    return settings;
}

int main(int argc, char **argv) {
    struct settings settings = parse_settings(argc, argv);
#ifdef SHARDED
    settings.gpus = gpus_start(settings.gpus.count);
#endif
    const struct trainer trainer = create_trainer(settings);

    /* A plain step first, so that cuBLAS and liboptim allocate before the capture. */
    queue_step(&trainer);
    const double first_loss = report_loss(&trainer, 0);
    double loss = first_loss;

    cudaGraphExec_t graph = capture_step(&trainer);
    for (int step = 1; step <= STEPS; step++) {
        check_optim(optim_set_lr(trainer.optimizer, OPTIM_ALL_GROUPS, learning_rate(step)));
        check_cuda(cudaGraphLaunch(graph, trainer.stream));
        if (step % REPORT_EVERY == 0)
            loss = report_loss(&trainer, step);
    }

    /* The optimizer refuses to free its state until it is told that the graph is gone. */
    check_cuda(cudaGraphExecDestroy(graph));
    check_optim(optim_release_graphs(trainer.optimizer));
    destroy_trainer(&trainer);
#ifdef SHARDED
    gpus_end(settings.gpus);
#endif

    if (!(loss < 1e-6 * first_loss))
        fail("cuda_loop", "the loss did not fall a millionfold");
    puts("learned");
    return 0;
}
