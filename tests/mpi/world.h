/* MPI for the tests. Every rank runs every test, in one process, and a failure on one ends the job.
 */
#ifndef MPI_WORLD_H
#define MPI_WORLD_H

#include "optim_mpi.h"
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

/* A file in the folder that SCRATCH names. The text lasts until the next call. */
const char *scratch_path(const char *name);

/* Counts this rank's calls of MPI_Isend. At the chosen one it dies, or the call fails. */
struct sends {
    int64_t count;
    int64_t fatal, failing;
    bool never_end; /* as MPI_Test tells it, like those to a rank that has stalled */
};
extern struct sends sends;

#endif
