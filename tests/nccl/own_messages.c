/* An optimizer on one rank sends nothing, and NCCL allows one card no more ranks than that. So this
 * takes the adapter's table, and sends a message through it to the rank itself. */
#include <dlfcn.h>
#include <optim_nccl.h>

#include "support/device_cuda.h"
#include "support/tensors.h"

static void (*takes_table)(const optim_collectives *table);

/* The adapter calls this one, since the program comes before the library. */
optim_status optim_create_sharded(const optim_collectives *collectives,
                                  const optim_shard_options *options, optim_context *context,
                                  const optim_config *config, optim_optimizer **optimizer) {
    __typeof__(&optim_create_sharded) of_library = NULL;
    *(void **)&of_library = dlsym(RTLD_NEXT, "optim_create_sharded");
    if (takes_table)
        takes_table(collectives);
    return of_library(collectives, options, context, config, optimizer);
}

enum { WORDS = 1000 };

static void expect_arrival(int32_t *on_gpu, int32_t first, cudaGraphExec_t graph) {
    int32_t words[WORDS];
    if (graph)
        CUDA_OK(cudaGraphLaunch(graph, test_stream()));
    to_host(words, on_gpu + WORDS, sizeof words);
    for (int32_t i = 0; i < WORDS; i++)
        EXPECT(words[i] == first + i);
}

static void write_message(int32_t *on_gpu, int32_t first) {
    int32_t words[WORDS];
    for (int32_t i = 0; i < WORDS; i++)
        words[i] = first + i;
    to_device(on_gpu, words, sizeof words);
}

static void send_to_own_rank(const optim_collectives *table) {
    int32_t rank = 0, ranks = 0, *on_gpu = make_buffer(sizeof(int32_t[2][WORDS]), 0);
    void *link = NULL;
    cudaGraph_t graph = NULL;
    cudaGraphExec_t replayable = NULL;
    EXPECT(!table->open(table->user, &link, &rank, &ranks) && ranks == 1);
    const optim_message sends[] = {{on_gpu, sizeof(int32_t[WORDS])}};
    const optim_message receives[] = {{on_gpu + WORDS, sizeof(int32_t[WORDS])}};

    write_message(on_gpu, 1);
    EXPECT(!table->start(link, 0, sends, receives, test_stream()));
    EXPECT(!table->wait(link, 0, test_stream()));
    expect_arrival(on_gpu, 1, NULL);

    CUDA_OK(cudaStreamBeginCapture(test_stream(), cudaStreamCaptureModeGlobal));
    EXPECT(!table->start(link, 1, sends, receives, test_stream()));
    EXPECT(!table->wait(link, 1, test_stream()));
    CUDA_OK(cudaStreamEndCapture(test_stream(), &graph));
    CUDA_OK(cudaGraphInstantiateWithFlags(&replayable, graph, 0));
    for (int32_t first = 2; first < 4; first++) {
        write_message(on_gpu, first);
        expect_arrival(on_gpu, first, replayable);
    }
    CUDA_OK(cudaGraphDestroy(graph));
    CUDA_OK(cudaGraphExecDestroy(replayable));
    EXPECT(!table->check(link) && table->stop(link));
    table->close(link);
    takes_table = NULL;
}

Test(nccl, carries_a_message_to_its_own_rank_at_once_and_in_a_graph) {
    const optim_config config = OPTIM_ADAM_DEFAULTS;
    optim_optimizer *optimizer = NULL;
    ncclUniqueId id;
    ncclComm_t alone = NULL;
    EXPECT(ncclGetUniqueId(&id) == ncclSuccess &&
           ncclCommInitRank(&alone, 1, id, 0) == ncclSuccess);
    takes_table = send_to_own_rank;
    OK(optim_nccl_create(alone, NULL, NULL, &config, &optimizer));
    EXPECT(!takes_table);
    OK(optim_destroy(optimizer));
    EXPECT(ncclCommDestroy(alone) == ncclSuccess);
    release_buffers();
}
