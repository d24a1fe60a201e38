/* A non-blocking communicator, and the thread that aborts it when something has gone wrong.
 *
 * Only an abort ends a kernel that waits for a rank that has failed, and the optimizer's thread may
 * be blocked on that kernel. NCCL forbids any other call during an abort, hence the lock. */
#ifndef DIST_TRANSPORT_NCCL_WATCHDOG_H
#define DIST_TRANSPORT_NCCL_WATCHDOG_H

#include "optim_nccl.h"

struct watchdog;

/* NULL if there is no memory or no thread for it. */
struct watchdog *start_watchdog(void);

void ask_for_reasons(struct watchdog *watchdog, const char *(*reason_to_stop)(void *), void *user);

/* The rest return NULL, or the first failure, after which the communicator is aborted. */

/* Takes a new communicator over, and waits until it is ready. */
const char *adopt(struct watchdog *watchdog, ncclComm_t communicator, int *rank_count);

const char *error_of(struct watchdog *watchdog);

/* Runs `calls` as one group, and returns once NCCL has queued it. */
const char *run_group(struct watchdog *watchdog, ncclResult_t (*calls)(ncclComm_t, const void *),
                      const void *argument);

/* For a failure outside NCCL. */
const char *give_up(struct watchdog *watchdog, const char *who, const char *why);

/* Whether the stream's work ends within a few seconds. */
bool drains(cudaStream_t stream);

/* Destroys the communicator if all is well. It frees the watchdog, now or later. */
void end_watchdog(struct watchdog *watchdog);

#endif
