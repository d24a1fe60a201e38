/* Ranks on a GPU over MPI, which is made to act as if it were CUDA-aware or not. */
#include <stdlib.h>

#include "mpi/model.h"
#include "support/device_cuda.h"

static enum { UNAWARE, AWARE } acts;
static int64_t sends_from_gpu;

/* A message that passes through host memory here, on a stream that is ordered with no other. */
static struct relay {
    const MPI_Request *request;
    void *on_host, *arrives_at;
    size_t bytes;
} relays[2 * 8 * OPTIM_LANES];

static bool is_on_gpu(const void *memory) {
    struct cudaPointerAttributes attributes;
    CUDA_OK(cudaPointerGetAttributes(&attributes, memory));
    return attributes.type == cudaMemoryTypeDevice;
}

static void copy_now(void *to, const void *from, size_t bytes) {
    cudaStream_t stream = NULL;
    CUDA_OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CUDA_OK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    CUDA_OK(cudaStreamSynchronize(stream));
    CUDA_OK(cudaStreamDestroy(stream));
}

static struct relay *relay_of(const MPI_Request *request) {
    for (struct relay *relay = relays; relay < relays + LENGTH(relays); relay++)
        if (relay->request == request)
            return relay;
    return NULL;
}

static void *start_relay(const MPI_Request *request, void *arrives_at, int bytes) {
    struct relay *relay = relay_of(NULL);
    EXPECT(relay != NULL);
    *relay = (struct relay){request, malloc((size_t)bytes), arrives_at, (size_t)bytes};
    return relay->on_host;
}

int MPIX_Query_cuda_support(void);
int MPIX_Query_cuda_support(void) {
    return acts == AWARE;
}

int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
              MPI_Request *request) {
    EXPECT(is_on_gpu(buf) == (acts == AWARE));
    if (acts == AWARE) {
        void *on_host = start_relay(request, NULL, count);
        copy_now(on_host, buf, (size_t)count);
        buf = on_host;
        sends_from_gpu++;
    }
    return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

int MPI_Irecv(void *buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
              MPI_Request *request) {
    EXPECT(is_on_gpu(buf) == (acts == AWARE));
    return PMPI_Irecv(acts == AWARE ? start_relay(request, buf, count) : buf, count, datatype,
                      source, tag, comm, request);
}

int MPI_Wait(MPI_Request *request, MPI_Status *status) {
    const int result = PMPI_Wait(request, status);
    struct relay *relay = relay_of(request);
    if (!relay)
        return result;
    if (relay->arrives_at)
        copy_now(relay->arrives_at, relay->on_host, relay->bytes);
    free(relay->on_host);
    *relay = (struct relay){0};
    return result;
}

/* Rank 0's is not, since the two kinds must understand each other. */
Test(a_cuda_aware_mpi, gets_the_gpus_memory_when_it_is_ready) {
    struct recipe recipe = mixed_recipe();
    recipe.sharding.bucket_bytes = 20000;
    acts = rank_in(world()) > 0 ? AWARE : UNAWARE;
    const struct twins twins = make_twins(recipe);
    run_steps(twins, 0, 1, 0);
    set_options(twins, (optim_step_options){.check_finite = true});
    run_steps(twins, 1, 2, 0);
    EXPECT((sends_from_gpu > 0) == (acts == AWARE));
    EXPECT((memory_of(twins.sharded).offloaded == 0) == (acts == AWARE));
    free_twins(twins);
    acts = UNAWARE;
}

Test(gpus_over_mpi, refuse_a_capture_a_cpu_among_them_and_native_collectives) {
    const optim_tensor tensor = {.count = 100};
    const struct twins twins = make_twins(recipe_of(&tensor, 1));
    const optim_config *config = twins.plain->recipe.configs;
    optim_optimizer *optimizer = twins.sharded->optimizer, *other = NULL;
    cudaGraph_t graph = NULL;
    run_steps(twins, 0, 1, 0);
    CUDA_OK(cudaStreamBeginCapture(test_stream(), cudaStreamCaptureModeGlobal));
    REFUSED(optim_step(optimizer), OPTIM_ERROR_IN_GRAPH, "waits for the other ranks");
    CUDA_OK(cudaStreamEndCapture(test_stream(), &graph));
    CUDA_OK(cudaGraphDestroy(graph));
    OK(optim_release_graphs(optimizer));
    run_steps(twins, 1, 2, 0);

    const optim_shard_options native = {OPTIM_SHARD_OPTIONS_INIT, .native_collectives = true};
    REFUSED(create_on_ranks(world(), &native, NULL, config, &other), OPTIM_ERROR_UNSUPPORTED,
            "native_collectives");
    if (!is_alone())
        REFUSED(optim_mpi_create(world(), NULL,
                                 is_last_rank() ? NULL : optim_get_context(optimizer), config,
                                 &other),
                OPTIM_ERROR_MISMATCH, "whether to run on a GPU");
    free_twins(twins);
}
