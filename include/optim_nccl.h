/* liboptim_nccl: an optimizer that is sharded over the GPUs of an NCCL communicator.
 * Part 4 of optim.h has the rules. It needs NCCL 2.18 or later. */
#ifndef OPTIM_NCCL_H
#define OPTIM_NCCL_H

#include <nccl.h>

#include "optim.h"

#ifdef __cplusplus
extern "C" {
#endif

/* In place of optim_create, on every rank, each of which has a process or a thread of its own.
 * `options` may be NULL. The context must be on the communicator's GPU; NULL takes that GPU and its
 * default stream.
 *
 * The optimizer splits a communicator of its own off yours, which must have nothing under way. So
 * a failure aborts only that one, and yours may be destroyed at any time. NCCL can deadlock if two
 * communicators run at once: queue your own calls on the context's stream, or order them with it.
 * Make no joint call between ncclGroupStart and ncclGroupEnd.
 *
 * A thread polls for NCCL's asynchronous errors and aborts, so your waits for the stream end even
 * if a rank has failed. optim_get_report or the next joint call then says why. Launch a graph that
 * holds a step on all ranks in the same order, and destroy it before the optimizer. */
OPTIM_API optim_status optim_nccl_create(ncclComm_t communicator,
                                         const optim_shard_options *options, optim_context *context,
                                         const optim_config *config, optim_optimizer **optimizer);

#ifdef __cplusplus
}
#endif

#endif
