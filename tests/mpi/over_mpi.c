/* MPI as the transport under test. On a GPU, all ranks share the first. */
#include "mpi/world.h"

void choose_device(int rank) {
    (void)rank;
}

optim_status create_over_transport(MPI_Comm communicator, const optim_shard_options *options,
                                   optim_context *context, const optim_config *config,
                                   optim_optimizer **optimizer) {
    return optim_mpi_create(communicator, options, context, config, optimizer);
}
