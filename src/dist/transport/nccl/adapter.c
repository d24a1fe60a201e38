/* liboptim_nccl: the table of collectives, filled from a communicator.
 *
 * All exchanges run on one stream, in the order of their start, which is the one order that NCCL
 * needs. Events order each after the optimizer's work, and its later work after them. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "dist/transport/nccl/watchdog.h"

/* Before this, a non-blocking call could block, and polling it did not end its group. */
#define OLDEST_NCCL NCCL_VERSION(2, 26, 0)
#if NCCL_VERSION_CODE < OLDEST_NCCL
#error "liboptim_nccl needs NCCL 2.26 or later"
#endif

enum { WORDS_AT_ONCE = 1024 };

struct request {
    ncclComm_t communicator;
    const optim_context *context;
};

struct link {
    struct watchdog *watchdog;
    int device, rank, size;
    cudaStream_t stream;
    cudaEvent_t ready, done[OPTIM_LANES];
    int64_t *words_on_host, *words_on_device; /* for `maximum` */
    bool has_failed;
};

#define TRY_CUDA(call)                                                                             \
    do {                                                                                           \
        const cudaError_t error = (call);                                                          \
        if (error != cudaSuccess)                                                                  \
            return error;                                                                          \
    } while (0)

/* What the caller's thread had, and gets back. */
struct visit {
    int device;
    bool has_switched;
    enum cudaStreamCaptureMode capture_mode;
};

/* The default stream is that of the current GPU, and by default a wait or an allocation would break
 * a capture on any other thread. If CUDA fails here, so do the calls that follow. */
static struct visit enter_device(int device) {
    struct visit visit = {device, .capture_mode = cudaStreamCaptureModeRelaxed};
    (void)cudaThreadExchangeStreamCaptureMode(&visit.capture_mode);
    (void)cudaGetDevice(&visit.device);
    visit.has_switched = visit.device != device && cudaSetDevice(device) == cudaSuccess;
    return visit;
}

static const char *leave_device(struct visit visit, const char *error) {
    if (visit.has_switched)
        (void)cudaSetDevice(visit.device);
    (void)cudaThreadExchangeStreamCaptureMode(&visit.capture_mode);
    return error;
}

static const char *checked(const struct link *link, cudaError_t error) {
    return error == cudaSuccess ? NULL : give_up(link->watchdog, "CUDA", cudaGetErrorString(error));
}

/* -- Exchanges. */

struct exchange {
    const struct link *link;
    ncclResult_t (*calls)(ncclComm_t communicator, const void *exchange); /* NULL for none */
    const optim_message *sends, *receives;
    char *parts;
    size_t count, part_bytes;
    ncclDataType_t type;
};

static ncclResult_t send_and_receive(ncclComm_t communicator, const void *argument) {
    const struct exchange *exchange = argument;
    cudaStream_t stream = exchange->link->stream;
    ncclResult_t result = ncclSuccess;
    for (int rank = 0; rank < exchange->link->size && result == ncclSuccess; rank++) {
        const optim_message out = exchange->sends[rank], in = exchange->receives[rank];
        if (out.bytes > 0)
            result = ncclSend(out.memory, out.bytes, ncclInt8, rank, communicator, stream);
        if (in.bytes > 0 && result == ncclSuccess)
            result = ncclRecv(in.memory, in.bytes, ncclInt8, rank, communicator, stream);
    }
    return result;
}

static char *own_part(const struct exchange *exchange) {
    return exchange->parts + (size_t)exchange->link->rank * exchange->part_bytes;
}

static ncclResult_t reduce_scatter(ncclComm_t communicator, const void *argument) {
    const struct exchange *exchange = argument;
    return ncclReduceScatter(exchange->parts, own_part(exchange), exchange->count, exchange->type,
                             ncclSum, communicator, exchange->link->stream);
}

static ncclResult_t all_gather(ncclComm_t communicator, const void *argument) {
    const struct exchange *exchange = argument;
    return ncclAllGather(own_part(exchange), exchange->parts, exchange->part_bytes, ncclInt8,
                         communicator, exchange->link->stream);
}

static cudaError_t follow(const struct link *link, cudaStream_t stream) {
    TRY_CUDA(cudaEventRecord(link->ready, stream));
    return cudaStreamWaitEvent(link->stream, link->ready, 0);
}

static const char *start_lane(struct exchange exchange, int32_t lane, cudaStream_t stream) {
    const struct link *link = exchange.link;
    const struct visit visit = enter_device(link->device);
    const char *error = checked(link, follow(link, stream));
    if (!error && exchange.calls)
        error = run_group(link->watchdog, exchange.calls, &exchange);
    if (!error)
        error = checked(link, cudaEventRecord(link->done[lane], link->stream));
    return leave_device(visit, error);
}

static const char *start(void *link, int32_t lane, const optim_message *sends,
                         const optim_message *receives, void *stream) {
    struct exchange exchange = {link, .sends = sends, .receives = receives};
    for (int rank = 0; rank < exchange.link->size; rank++)
        if (sends[rank].bytes > 0 || receives[rank].bytes > 0)
            exchange.calls = send_and_receive;
    return start_lane(exchange, lane, stream);
}

static const char *start_reduce_scatter(void *link, int32_t lane, void *parts, size_t part_elements,
                                        optim_dtype dtype, void *stream) {
    static const struct {
        ncclDataType_t type;
        size_t bytes;
    } types[] = {[OPTIM_F32] = {ncclFloat32, 4},
                 [OPTIM_F64] = {ncclFloat64, 8},
                 [OPTIM_F16] = {ncclFloat16, 2},
                 [OPTIM_BF16] = {ncclBfloat16, 2}};
    return start_lane((struct exchange){link, reduce_scatter, .parts = parts,
                                        .count = part_elements,
                                        .part_bytes = part_elements * types[dtype].bytes,
                                        .type = types[dtype].type},
                      lane, stream);
}

static const char *start_all_gather(void *link, int32_t lane, void *parts, size_t part_bytes,
                                    void *stream) {
    return start_lane((struct exchange){link, all_gather, .parts = parts, .part_bytes = part_bytes},
                      lane, stream);
}

static const char *wait_for(void *handle, int32_t lane, void *stream) {
    const struct link *link = handle;
    const struct visit visit = enter_device(link->device);
    return leave_device(visit, checked(link, cudaStreamWaitEvent(stream, link->done[lane], 0)));
}

static ncclResult_t reduce_words(ncclComm_t communicator, const void *argument) {
    const struct exchange *exchange = argument;
    const struct link *link = exchange->link;
    return ncclAllReduce(link->words_on_device, link->words_on_device, exchange->count, ncclInt64,
                         ncclMax, communicator, link->stream);
}

static cudaError_t fetch_words(const struct link *link, size_t bytes) {
    TRY_CUDA(cudaMemcpyAsync(link->words_on_host, link->words_on_device, bytes,
                             cudaMemcpyDeviceToHost, link->stream));
    return cudaStreamSynchronize(link->stream);
}

static const char *maximum_of_few(const struct link *link, int64_t *values, size_t count) {
    const size_t bytes = count * sizeof *values;
    memcpy(link->words_on_host, values, bytes);
    const char *error = checked(link, cudaMemcpyAsync(link->words_on_device, link->words_on_host,
                                                      bytes, cudaMemcpyHostToDevice, link->stream));
    if (!error)
        error = run_group(link->watchdog, reduce_words, &(struct exchange){link, .count = count});
    if (!error)
        error = checked(link, fetch_words(link, bytes));
    if (!error)
        memcpy(values, link->words_on_host, bytes);
    return error ? error : error_of(link->watchdog); /* an abort ends the wait too */
}

static const char *maximum(void *handle, int64_t *values, int32_t count) {
    const struct link *link = handle;
    const struct visit visit = enter_device(link->device);
    const char *error = NULL;
    for (int64_t done = 0; done < count && !error; done += WORDS_AT_ONCE)
        error =
            maximum_of_few(link, values + done,
                           (size_t)(count - done < WORDS_AT_ONCE ? count - done : WORDS_AT_ONCE));
    return leave_device(visit, error);
}

static const char *check(void *link) {
    return error_of(((struct link *)link)->watchdog);
}

static void watch(void *link, const char *(*reason_to_stop)(void *), void *argument) {
    ask_for_reasons(((struct link *)link)->watchdog, reason_to_stop, argument);
}

/* -- The link's life. */

static bool stop(void *handle) {
    struct link *link = handle;
    const struct visit visit = enter_device(link->device);
    link->has_failed = error_of(link->watchdog) != NULL;
    const bool has_stopped = !link->has_failed || drains(link->stream);
    leave_device(visit, NULL);
    return has_stopped;
}

static void close_link(void *handle) {
    struct link *link = handle;
    const struct visit visit = enter_device(link->device);
    if (link->watchdog)
        end_watchdog(link->watchdog);
    for (int lane = 0; lane < OPTIM_LANES && link->done[lane]; lane++)
        (void)cudaEventDestroy(link->done[lane]);
    if (link->ready)
        (void)cudaEventDestroy(link->ready);
    if (link->stream)
        (void)cudaStreamDestroy(link->stream);
    /* Freeing would wait for the whole GPU, where the caller's own collectives may be stuck too. */
    if (!link->has_failed) {
        (void)cudaFree(link->words_on_device);
        (void)cudaFreeHost(link->words_on_host);
    }
    leave_device(visit, NULL);
    free(link);
}

static cudaError_t take_resources(struct link *link) {
    int least = 0, greatest = 0;
    /* An exchange needs few multiprocessors, and the ranks all wait for the last to get them. */
    TRY_CUDA(cudaDeviceGetStreamPriorityRange(&least, &greatest));
    TRY_CUDA(cudaStreamCreateWithPriority(&link->stream, cudaStreamNonBlocking, greatest));
    TRY_CUDA(cudaEventCreateWithFlags(&link->ready, cudaEventDisableTiming));
    for (int lane = 0; lane < OPTIM_LANES; lane++)
        TRY_CUDA(cudaEventCreateWithFlags(&link->done[lane], cudaEventDisableTiming));
    TRY_CUDA(cudaMalloc((void **)&link->words_on_device, WORDS_AT_ONCE * sizeof(int64_t)));
    return cudaMallocHost((void **)&link->words_on_host, WORDS_AT_ONCE * sizeof(int64_t));
}

/* For a text that must outlast the link. */
static _Thread_local char refusal[600];

static const char *refuse(const char *why) {
    (void)snprintf(refusal, sizeof refusal, "%s", why);
    return refusal;
}

/* All that can fail on this rank alone. */
static const char *equip(struct link *link, const optim_context *context) {
    optim_context_info info = {OPTIM_CONTEXT_INFO_INIT};
    int version = 0;
    if (ncclGetVersion(&version) != ncclSuccess || version < OLDEST_NCCL)
        return "the NCCL that has been loaded is older than 2.26";
    if (!context || optim_context_get_info(context, &info) != OPTIM_OK)
        return refuse(optim_last_error());
    if (info.device != OPTIM_HOST && info.device != link->device) {
        (void)snprintf(refusal, sizeof refusal,
                       "the context is on GPU %d, but the communicator is on GPU %d", info.device,
                       link->device);
        return refusal;
    }
    const cudaError_t error = take_resources(link);
    if (error != cudaSuccess)
        return cudaGetErrorString(error);
    link->watchdog = start_watchdog();
    return link->watchdog ? NULL : "there is no room for another thread";
}

/* If the caller's communicator is non-blocking, ours is made in the background. */
static ncclResult_t split(ncclComm_t given, int rank, bool takes_part, ncclComm_t *own) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclResult_t state =
        ncclCommSplit(given, takes_part ? 0 : NCCL_SPLIT_NOCOLOR, rank, own, &config);
    for (bool has_asked = false; state == ncclInProgress || (state == ncclSuccess && !has_asked);
         has_asked = true) {
        sched_yield();
        const ncclResult_t asked = ncclCommGetAsyncError(given, &state);
        state = asked == ncclSuccess ? state : asked;
    }
    return state;
}

/* A rank that is not ready stays out of the split, which is how the others learn of it. */
static const char *join(struct link *link, const struct request *request, struct link known) {
    ncclComm_t own = NULL;
    int joined = 0;
    const char *error = link ? equip(link, request->context) : "out of memory";
    const ncclResult_t result = split(request->communicator, known.rank, !error, &own);
    if (error || result != ncclSuccess)
        return error ? error : ncclGetErrorString(result);
    error = adopt(link->watchdog, own, &joined);
    if (error)
        return refuse(error);
    return joined == known.size ? NULL : "another rank is not ready, and says why";
}

static const char *open_link(void *user, void **handle, int32_t *rank, int32_t *rank_count) {
    const struct request *request = user;
    struct link known = {0};
    if (!request->communicator)
        return "the communicator is NULL";
    ncclResult_t result = ncclCommCuDevice(request->communicator, &known.device);
    if (result == ncclSuccess)
        result = ncclCommUserRank(request->communicator, &known.rank);
    if (result == ncclSuccess)
        result = ncclCommCount(request->communicator, &known.size);
    if (result != ncclSuccess)
        return ncclGetErrorString(result);

    struct link *link = malloc(sizeof *link);
    if (link)
        *link = known;
    const struct visit visit = enter_device(known.device);
    const char *error = leave_device(visit, join(link, request, known));
    if (error && link)
        close_link(link);
    *handle = error ? NULL : link;
    *rank = known.rank;
    *rank_count = known.size;
    return error;
}

/* NULL after a failure, which `open` passes on to all ranks. */
static optim_context *default_context(ncclComm_t communicator) {
    optim_context_options options = {OPTIM_CONTEXT_OPTIONS_INIT, .backend = OPTIM_BACKEND_CUDA};
    optim_context *context = NULL;
    if (communicator && ncclCommCuDevice(communicator, &options.device) == ncclSuccess)
        (void)optim_context_create(&options, &context);
    return context;
}

optim_status optim_nccl_create(ncclComm_t communicator, const optim_shard_options *options,
                               optim_context *context, const optim_config *config,
                               optim_optimizer **optimizer) {
    optim_context *own = context ? NULL : default_context(communicator);
    struct request request = {communicator, context ? context : own};
    /* NCCL tells machines apart by their names too, unless this variable gives another. */
    const char *host_id = getenv("NCCL_HOSTID");
    struct utsname host = {0};
    (void)uname(&host);
    const optim_collectives collectives = {OPTIM_COLLECTIVES_INIT,
                                           .user = &request,
                                           .open = open_link,
                                           .maximum = maximum,
                                           .start = start,
                                           .wait = wait_for,
                                           .close = close_link,
                                           .stop = stop,
                                           .reach = OPTIM_REACH_STREAM,
                                           .check = check,
                                           .watch = watch,
                                           .start_reduce_scatter = start_reduce_scatter,
                                           .start_all_gather = start_all_gather,
                                           .machine = host_id ? host_id : host.nodename};
    const optim_status status =
        optim_create_sharded(&collectives, options, context ? context : own, config, optimizer);
    (void)optim_context_destroy(own); /* the optimizer keeps it alive */
    return status;
}
