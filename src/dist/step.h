/* The sharded step. */
#ifndef DIST_STEP_H
#define DIST_STEP_H

#include "dist/sharder.h"

/* The process group's `prepare`, `measure` and `update`. */
optim_status prepare_sharded(struct sharder *sharder, optim_status own);
optim_status measure_sharded(struct sharder *sharder, const struct call *call, bool add,
                             optim_measurement *measurement, optim_status own);
optim_status update_sharded(struct sharder *sharder, const struct call *call,
                            optim_measurement *measured, optim_status own);

#endif
