#include "mpi/world.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

static void finalize(void) {
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (!finalized)
        MPI_Finalize();
}

MPI_Comm world(void) {
    int started = 0, provided = 0, rank = 0;
    MPI_Initialized(&started);
    if (!started) {
        MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        choose_device(rank);
        EXPECT(atexit(finalize) == 0);
        EXPECT(rank == 0 || freopen("/dev/null", "w", stdout));
    }
    return MPI_COMM_WORLD;
}

int rank_in(MPI_Comm communicator) {
    int rank = 0;
    MPI_Comm_rank(communicator, &rank);
    return rank;
}

int size_of(MPI_Comm communicator) {
    int size = 0;
    MPI_Comm_size(communicator, &size);
    return size;
}

MPI_Comm first_ranks(int count) {
    MPI_Comm part = MPI_COMM_NULL;
    const int rank = rank_in(world());
    MPI_Comm_split(world(), rank < count ? 0 : MPI_UNDEFINED, rank, &part);
    return part;
}

const char *scratch_path(const char *name) {
    static char path[PATH_MAX];
    const char *folder = getenv("SCRATCH");
    EXPECT(folder != NULL);
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

optim_status create_on_ranks(MPI_Comm communicator, const optim_shard_options *options,
                             optim_context *context, const optim_config *config,
                             optim_optimizer **optimizer) {
    const optim_context_options on_device = device_options();
    optim_context *own = NULL;
    if (!context && tests_a_gpu())
        OK(optim_context_create(&on_device, &own));
    const optim_status status =
        create_over_transport(communicator, options, own ? own : context, config, optimizer);
    OK(optim_context_destroy(own));
    return status;
}
