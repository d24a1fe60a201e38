/* The sharded step. */
#ifndef DIST_STEP_H
#define DIST_STEP_H

#include "dist/sharder.h"

/* The process group's `run`. */
optim_status run_together(struct sharder *sharder, const struct call *call, optim_status own);

#endif
