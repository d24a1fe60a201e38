/* The table that every section of the speed benchmark prints. */
#ifndef BENCH_TIMINGS_H
#define BENCH_TIMINGS_H

#include "model.h"
#include "turns.h"

void begin_timings(const char *name, const char *caption);

/* `stream_share` is NaN where no stream limit was measured. */
void report_timing(const struct model *model, const struct contender *contender,
                   double stream_share);

static inline struct contender optimizer_contender(const char *name, optim_optimizer *optimizer) {
    return (struct contender){.name = name, .run = step_optimizer, .argument = optimizer};
}

#endif
