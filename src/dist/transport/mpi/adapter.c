/* liboptim_mpi: the table of collectives, filled from a communicator.
 *
 * Exchanges are point-to-point messages. MPI_Ireduce_scatter would sum in an order of its own, and
 * could not sum 16-bit gradients in f32. */
#include "optim_mpi.h"

#include <stdlib.h>

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

struct link {
    MPI_Comm communicator;
    int size;
    bool is_of_session; /* and so does not depend on MPI_Init */
    /* For each lane, a receive from every rank and then a send to every rank. */
    MPI_Request requests[];
};

static const char *error_from(int code) {
    static _Thread_local char text[MPI_MAX_ERROR_STRING];
    int length = 0;
    if (code == MPI_SUCCESS)
        return NULL;
    return MPI_Error_string(code, text, &length) == MPI_SUCCESS ? text : "MPI failed";
}

#define TRY_MPI(call)                                                                              \
    do {                                                                                           \
        const char *const failure = error_from(call);                                              \
        if (failure)                                                                               \
            return failure;                                                                        \
    } while (0)

/* Any other MPI call would abort the program in these cases. */
static const char *check_running(void) {
    int initialized = 0, finalized = 0;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    if (!initialized)
        return "MPI_Init has not been called";
    return finalized ? "MPI_Finalize has been called" : NULL;
}

static const char *check_link(const struct link *link) {
    return link->is_of_session ? NULL : check_running();
}

/* Before MPI_Init, any communicator but the predefined ones can only have come from a session. */
static bool is_of_session(MPI_Comm communicator) {
    int initialized = 0;
    MPI_Initialized(&initialized);
    return MPI_VERSION >= 4 && !initialized && communicator != MPI_COMM_WORLD &&
           communicator != MPI_COMM_SELF && communicator != MPI_COMM_NULL;
}

static size_t requests_in_lanes(int ranks, int32_t lanes) {
    return 2 * (size_t)ranks * (size_t)lanes;
}

static const char *check_communicator(MPI_Comm communicator) {
    int joins_two_groups = 0;
    if (communicator == MPI_COMM_NULL)
        return "the communicator is MPI_COMM_NULL";
    TRY_MPI(MPI_Comm_test_inter(communicator, &joins_two_groups));
    return joins_two_groups ? "the communicator is an intercommunicator" : NULL;
}

static const char *make_link(MPI_Comm communicator, int size, void **made) {
    const size_t requests = requests_in_lanes(size, OPTIM_LANES);
    struct link *link = malloc(sizeof *link + requests * sizeof(MPI_Request));
    int any_lacks = link == NULL;
    const char *error =
        error_from(MPI_Allreduce(MPI_IN_PLACE, &any_lacks, 1, MPI_INT, MPI_MAX, communicator));
    if (error || any_lacks || !link) {
        free(link);
        return error ? error : "a rank is out of memory";
    }
    link->communicator = communicator;
    link->size = size;
    link->is_of_session = is_of_session(communicator);
    for (size_t i = 0; i < requests; i++)
        link->requests[i] = MPI_REQUEST_NULL;
    *made = link;
    return NULL;
}

static const char *open_link(void *user, void **link, int32_t *rank, int32_t *rank_count) {
    MPI_Comm given = *(MPI_Comm *)user, own = MPI_COMM_NULL;
    const char *error = is_of_session(given) ? NULL : check_running();
    if (!error)
        error = check_communicator(given);
    if (error)
        return error;
    TRY_MPI(MPI_Comm_rank(given, rank));
    TRY_MPI(MPI_Comm_size(given, rank_count));
    TRY_MPI(MPI_Comm_dup(given, &own));
    error = make_link(own, *rank_count, link);
    if (error)
        MPI_Comm_free(&own);
    return error;
}

/* Every collective call starts with this, so it is where a late one is caught. */
static const char *maximum(void *handle, int64_t *values, int32_t count) {
    const struct link *link = handle;
    const char *error = check_link(link);
    if (error)
        return error;
    return error_from(
        MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_INT64_T, MPI_MAX, link->communicator));
}

static const char *start(void *handle, int32_t lane, const optim_message *sends,
                         const optim_message *receives, void *stream) {
    struct link *link = handle;
    MPI_Request *requests = link->requests + requests_in_lanes(link->size, lane);
    int own_rank = 0;
    (void)stream;
    TRY_MPI(MPI_Comm_rank(link->communicator, &own_rank));
    for (int rank = 0; rank < link->size; rank++)
        if (receives[rank].bytes > 0)
            TRY_MPI(MPI_Irecv(receives[rank].memory, (int)receives[rank].bytes, MPI_BYTE, rank,
                              lane, link->communicator, &requests[rank]));
    /* Each starts with its neighbour, so that all do not send to one rank at once. */
    for (int distance = 1; distance < link->size; distance++) {
        const int rank = (own_rank + distance) % link->size;
        if (sends[rank].bytes > 0)
            TRY_MPI(MPI_Isend(sends[rank].memory, (int)sends[rank].bytes, MPI_BYTE, rank, lane,
                              link->communicator, &requests[link->size + rank]));
    }
    return NULL;
}

static const char *wait_for(void *handle, int32_t lane, void *stream) {
    struct link *link = handle;
    (void)stream;
    MPI_Request *requests = link->requests + requests_in_lanes(link->size, lane);
    for (int i = 0; i < 2 * link->size; i++)
        TRY_MPI(MPI_Wait(&requests[i], MPI_STATUS_IGNORE));
    return NULL;
}

static bool ends_by(MPI_Request *request, double deadline) {
    int has_ended = 0;
    while (MPI_Test(request, &has_ended, MPI_STATUS_IGNORE) == MPI_SUCCESS && !has_ended &&
           MPI_Wtime() < deadline)
        continue;
    return has_ended;
}

/* A receive that has not begun can be cancelled. Anything else ends only if the other rank goes on,
 * so it gets a little time, and is then let go. */
static bool stop(void *handle) {
    static const double PATIENCE_SECONDS = 1;
    struct link *link = handle;
    const size_t count = requests_in_lanes(link->size, OPTIM_LANES);
    bool all_ended = true;
    if (check_link(link))
        return true;
    for (size_t i = 0; i < count; i++)
        if (link->requests[i] != MPI_REQUEST_NULL && i / (size_t)link->size % 2 == 0)
            MPI_Cancel(&link->requests[i]);
    const double deadline = MPI_Wtime() + PATIENCE_SECONDS;
    for (MPI_Request *request = link->requests; request < link->requests + count; request++) {
        if (ends_by(request, deadline) || *request == MPI_REQUEST_NULL)
            continue;
        MPI_Request_free(request);
        all_ended = false;
    }
    return all_ended;
}

static void close_link(void *handle) {
    struct link *link = handle;
    if (!check_link(link))
        MPI_Comm_free(&link->communicator);
    free(link);
}

static bool is_cuda_aware(void) {
#if defined(MPIX_GPU_SUPPORT_CUDA)
    int is_supported = 0; /* MPICH 3.4 has Open MPI's function too, but may abort in it */
    return MPIX_GPU_query_support(MPIX_GPU_SUPPORT_CUDA, &is_supported) == MPI_SUCCESS &&
           is_supported;
#elif defined(MPIX_CUDA_AWARE_SUPPORT)
    return MPIX_Query_cuda_support();
#else
    return false;
#endif
}

/* Only for a GPU, since asking may start CUDA. */
static optim_reach reach_for(const optim_context *context) {
    optim_context_info info = {OPTIM_CONTEXT_INFO_INIT};
    if (!context || optim_context_get_info(context, &info) != OPTIM_OK ||
        info.backend == OPTIM_BACKEND_CPU || check_running())
        return OPTIM_REACH_HOST;
    return is_cuda_aware() ? OPTIM_REACH_GPU : OPTIM_REACH_HOST;
}

optim_status optim_mpi_create(MPI_Comm communicator, const optim_shard_options *options,
                              optim_context *context, const optim_config *config,
                              optim_optimizer **optimizer) {
    const optim_collectives collectives = {
        OPTIM_COLLECTIVES_INIT, .user = &communicator, .open = open_link,
        .maximum = maximum,     .start = start,        .wait = wait_for,
        .close = close_link,    .stop = stop,          .reach = reach_for(context)};
    return optim_create_sharded(&collectives, options, context, config, optimizer);
}
