/* Warm-up and decay, as a multiplier of the learning rates. */
#ifndef CORE_SCHEDULE_H
#define CORE_SCHEDULE_H

#include "optim.h"

optim_status schedule_at(const optim_schedule *schedule, int64_t step, double *multiplier);

#endif
