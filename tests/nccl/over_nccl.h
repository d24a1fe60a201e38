/* NCCL as the transport under test, with a GPU for each rank. MPI only starts it. */
#ifndef NCCL_OVER_NCCL_H
#define NCCL_OVER_NCCL_H

#include "mpi/model.h"
#include "optim_nccl.h"
#include "support/device_cuda.h"

#define NCCL_OK(call) EXPECT((call) == ncclSuccess)

ncclComm_t make_nccl(MPI_Comm communicator, bool blocks);
ncclComm_t nccl_world(void);

/* Dense and sparse tensors whose steps need no wait. */
struct recipe steady_recipe(void);

/* It captures what `queue` queues on the test's stream. */
cudaGraphExec_t capture(void (*queue)(struct model *), struct model *model);
void queue_step(struct model *model);

/* As later optimizers will see it. With 0 they are where they really are. */
void place_ranks_on_machines(int ranks_on_each);

#endif
