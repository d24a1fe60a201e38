#include "mpi/world.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

struct sends sends;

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

/* MPI's profiling interface lets a program stand in for any of its functions. */
int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
              MPI_Request *request) {
    if (++sends.count == sends.fatal)
        raise(SIGKILL);
    if (sends.count == sends.failing)
        return MPI_ERR_OTHER;
    return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

int MPI_Test(MPI_Request *request, int *flag, MPI_Status *status) {
    *flag = *request == MPI_REQUEST_NULL;
    return sends.never_end ? MPI_SUCCESS : PMPI_Test(request, flag, status);
}
