/* liboptim_nccl: an optimizer that is sharded over the GPUs of an NCCL communicator.
 * Part 4 of optim.h has the rules. It needs NCCL 2.26 or later. */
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
 * The optimizer splits a non-blocking communicator off yours, which must have nothing under way.
 * That waits for all ranks, with no timeout. The new one takes its settings from NCCL's environment
 * variables, not from your ncclConfig_t. Yours may be destroyed at any time, and unless it has
 * splitShare, a failure does not abort it. Do not set NCCL_COMM_BLOCKING.
 *
 * NCCL can deadlock if two communicators run at once: queue your own calls on the context's stream,
 * or order them with it. Make no collective call between ncclGroupStart and ncclGroupEnd.
 *
 * A thread aborts the optimizer's exchanges after an asynchronous error, when the ranks are out of
 * step, or after timeout_seconds, which may be the only sign of a rank that has died. That ends
 * your waits for them, and optim_get_report or the next collective call says why.
 *
 * Capture a step on all ranks or on none, launch the graphs in the same order, and destroy them
 * before the optimizer. NCCL's graphs may deadlock if a process has several GPUs. NCCL ends a
 * communicator on a thread of its own, so destroy the optimizer while no thread captures. */
OPTIM_API optim_status optim_nccl_create(ncclComm_t communicator,
                                         const optim_shard_options *options, optim_context *context,
                                         const optim_config *config, optim_optimizer **optimizer);

#ifdef __cplusplus
}
#endif

#endif
