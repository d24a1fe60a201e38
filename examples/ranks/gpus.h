/* One process for each GPU of this machine, joined by NCCL. It needs no launcher. */
#ifndef EXAMPLES_GPUS_H
#define EXAMPLES_GPUS_H

#include <optim_nccl.h>

struct gpus {
    int own, count; /* a rank has the GPU of its own number, which is current */
    ncclComm_t communicator;
};

/* Call it before any use of CUDA. A count of 0 takes all GPUs. It returns in each new process, and
 * only rank 0's standard output shows. The first process exits as soon as one of them fails. */
struct gpus gpus_start(int count);
void gpus_end(struct gpus gpus);

/* Exits after a failure. */
void check_nccl(ncclResult_t result);

#endif
