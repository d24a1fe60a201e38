#include "ranks.h"

#include "../common/check.h"

#include <optim_mpi.h>
#include <stdio.h>

ranks ranks_start(void) {
    ranks world = {0};
    int provided = 0;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &world.own);
    MPI_Comm_size(MPI_COMM_WORLD, &world.count);
    if (world.own != 0 && !freopen("/dev/null", "w", stdout))
        fail("cannot silence rank %d", world.own);
    printf("MPI: %d ranks, each with a share of every batch and of the state\n", world.count);
    return world;
}

void ranks_end(void) {
    MPI_Finalize();
}

optim_optimizer *ranks_create_optimizer(const optim_config *config) {
    optim_optimizer *optimizer = NULL;
    check(optim_mpi_create(MPI_COMM_WORLD, NULL, NULL, config, &optimizer));
    return optimizer;
}

double ranks_sum(double value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return value;
}
