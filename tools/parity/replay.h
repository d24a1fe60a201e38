/* Replaying a trace and judging the results. One tensor is in memory at a time. */
#ifndef PARITY_REPLAY_H
#define PARITY_REPLAY_H

#include "run.h"

/* The most that an error may be. */
#define ERROR_BOUND 1.0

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

/* How well the replay of one tensor fits the recorded run. */
struct fit {
    bool agrees;
    double misfits[PRECISIONS][RESULTS];      /* the mean over checkpoints and targets */
    double last_misfits[PRECISIONS][RESULTS]; /* at the last checkpoint */
};

/* A way to read a trace otherwise than it says. */
struct change {
    const char *flag; /* of optim_config, to be turned over; NULL for none */
    int steps_ahead;
    const char *scaled; /* a real field of optim_config; NULL for none */
    double factor;
    bool is_a_beta;  /* near 1, it is 1 - beta that is scaled */
    double for_zero; /* takes the place of a 0 */
};

struct replay {
    const struct trace *trace;
    const struct target *host;
    optim_measurement *measurements; /* by step; NULL if none needs one */
};

/* `host` is a target on the CPU. */
struct replay start_replay(const struct trace *trace, const struct target *host);

/* Adds to each target's findings. */
struct fit replay_tensor(const struct replay *replay, const struct traced *tensor,
                         struct change change, const struct target *targets, int target_count,
                         struct findings *findings);

/* A flag's value at the first step. */
bool flag_of(const struct trace *trace, const struct traced *tensor, const char *flag);

#endif
