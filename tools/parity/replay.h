/* Replaying a trace and judging the results. One tensor is in memory at a time. */
#ifndef PARITY_REPLAY_H
#define PARITY_REPLAY_H

#include "run.h"

enum precision { AS_RECORDED, IN_F64, PRECISIONS };

struct finding {
    bool is_compared;
    double error; /* the largest */
    const struct traced *largest_in;
    int64_t first_bad_step; /* from 1; 0 if it stays within the bound */
    const struct traced *first_bad_in;
};

/* Of one target. */
struct findings {
    struct finding of[PRECISIONS][RESULTS];
};

double bound_for(enum precision precision);

/* A way to read a trace otherwise than it says. */
struct change {
    const char *flag; /* of optim_config, to be turned over; NULL for none */
    int steps_ahead;
};

struct replay {
    const struct trace *trace;
    const struct target *host;
    optim_measurement *measurements; /* by step; NULL if none needs one */
};

/* `host` is a target on the CPU. */
struct replay start_replay(const struct trace *trace, const struct target *host);

/* Adds to each target's findings, and returns whether all kept within the bounds. */
bool replay_tensor(const struct replay *replay, const struct traced *tensor, struct change change,
                   const struct target *targets, int target_count, struct findings *findings);

/* A flag's value at the first step. */
bool flag_of(const struct trace *trace, const struct traced *tensor, const char *flag);

#endif
