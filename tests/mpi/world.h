/* MPI for the tests. Every rank runs every test, in one process, and a failure on one ends the job.
 */
#ifndef MPI_WORLD_H
#define MPI_WORLD_H

#include "optim_mpi.h"
#include "support/device.h"
#include "support/expect.h"

/* These start MPI if need be. */
MPI_Comm world(void);
int rank_in(MPI_Comm communicator);
int size_of(MPI_Comm communicator);

/* The first `count` ranks of the world; MPI_COMM_NULL on the others. */
MPI_Comm first_ranks(int count);

/* The one that the tests make misbehave. */
static inline bool is_last_rank(void) {
    return rank_in(world()) == size_of(world()) - 1;
}

static inline bool is_alone(void) {
    return size_of(world()) == 1;
}

/* optim_mpi_create over the transport under test. A NULL context is one on the device under test.
 */
optim_status create_on_ranks(MPI_Comm communicator, const optim_shard_options *options,
                             optim_context *context, const optim_config *config,
                             optim_optimizer **optimizer);

/* A file in the folder that SCRATCH names. The text lasts until the next call. */
const char *scratch_path(const char *name);

/* -- From over_mpi.c, or tests/nccl/over_nccl.c. */

/* It comes before any use of the device. */
void choose_device(int rank);

optim_status create_over_transport(MPI_Comm communicator, const optim_shard_options *options,
                                   optim_context *context, const optim_config *config,
                                   optim_optimizer **optimizer);

#endif
