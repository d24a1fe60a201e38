#include "nccl/over_nccl.h"

#include <stdio.h>
#include <stdlib.h>

/* Only the emulator has fewer GPUs than ranks, and there each rank has its own anyway. */
void choose_device(int rank) {
    int count = 0;
    CUDA_OK(cudaGetDeviceCount(&count));
    test_gpu = rank % count;
    CUDA_OK(cudaSetDevice(test_gpu));
}

ncclComm_t make_nccl(MPI_Comm communicator, bool blocks) {
    ncclUniqueId id;
    ncclComm_t made = NULL;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocks;
    if (rank_in(communicator) == 0)
        NCCL_OK(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, communicator);
    ncclResult_t state =
        ncclCommInitRankConfig(&made, size_of(communicator), id, rank_in(communicator), &config);
    while (state == ncclInProgress)
        NCCL_OK(ncclCommGetAsyncError(made, &state));
    NCCL_OK(state);
    return made;
}

ncclComm_t nccl_world(void) {
    static ncclComm_t all;
    return all = all ? all : make_nccl(world(), true);
}

optim_status create_over_transport(MPI_Comm communicator, const optim_shard_options *options,
                                   optim_context *context, const optim_config *config,
                                   optim_optimizer **optimizer) {
    if (communicator == MPI_COMM_NULL || communicator == world())
        return optim_nccl_create(communicator == world() ? nccl_world() : NULL, options, context,
                                 config, optimizer);
    ncclComm_t part = make_nccl(communicator, true);
    const optim_status status = optim_nccl_create(part, options, context, config, optimizer);
    NCCL_OK(ncclCommDestroy(part));
    return status;
}

void place_ranks_on_machines(int ranks_on_each) {
    char name[32];
    (void)nccl_world(); /* NCCL itself reads the variable once, and must not believe it */
    snprintf(name, sizeof name, "machine %d", ranks_on_each ? rank_in(world()) / ranks_on_each : 0);
    EXPECT((ranks_on_each ? setenv("NCCL_HOSTID", name, 1) : unsetenv("NCCL_HOSTID")) == 0);
}

struct recipe steady_recipe(void) {
    static const optim_tensor tensors[] = {
        {.count = 6001},
        {.count = 3, .group = 1},
        {.count = 4099, .dtype = OPTIM_BF16, .moment1_format = OPTIM_FORMAT_8BIT},
        {.count = 300, .dtype = OPTIM_F64, .offload = OPTIM_OFFLOAD_ON},
        {.count = 2000, .sparsity = OPTIM_SPARSE_LAZY, .row_width = 2, .max_rows = MOST_ROWS}};
    struct recipe recipe = recipe_of(tensors, LENGTH(tensors));
    recipe.sharding.bucket_bytes = 8000;
    recipe.is_steady = true;
    return recipe;
}

cudaGraphExec_t capture(void (*queue)(struct model *), struct model *model) {
    cudaGraph_t graph = NULL;
    cudaGraphExec_t replayable = NULL;
    CUDA_OK(cudaStreamBeginCapture(test_stream(), cudaStreamCaptureModeGlobal));
    queue(model);
    CUDA_OK(cudaStreamEndCapture(test_stream(), &graph));
    CUDA_OK(cudaGraphInstantiateWithFlags(&replayable, graph, 0));
    CUDA_OK(cudaGraphDestroy(graph));
    return replayable;
}

void queue_step(struct model *model) {
    OK(optim_step(model->optimizer));
}
