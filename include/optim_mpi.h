/* liboptim_mpi: an optimizer that is sharded over the ranks of an MPI communicator.
 * Part 4 of optim.h has the rules. */
#ifndef OPTIM_MPI_H
#define OPTIM_MPI_H

#include <mpi.h>

#include "optim.h"

#ifdef __cplusplus
extern "C" {
#endif

/* In place of optim_create, on every rank. `options` and `context` may be NULL.
 * With a context on a GPU, messages pass through pinned host memory, unless MPI says that it is
 * CUDA-aware, and then that GPU should be current. Either way a collective call waits for the GPU,
 * and cannot be captured in a graph.
 *
 * The optimizer uses a duplicate of the communicator, which has its error handler: by default a
 * failure within MPI ends the job. MPI is called only on the thread that uses the optimizer, so
 * MPI_THREAD_FUNNELED is enough for the main thread. Call optim_destroy before MPI_Finalize,
 * or for the communicator of a session before MPI_Session_finalize. */
OPTIM_API optim_status optim_mpi_create(MPI_Comm communicator, const optim_shard_options *options,
                                        optim_context *context, const optim_config *config,
                                        optim_optimizer **optimizer);

#ifdef __cplusplus
}
#endif

#endif
