/* Times contenders in turns, so that drift and noise fall on all of them alike. */
#ifndef BENCH_TURNS_H
#define BENCH_TURNS_H

#include <stdint.h>

enum { MAX_ROUNDS = 255 };

struct schedule {
    int rounds;            /* each contender gives one sample a round */
    double sample_seconds; /* a shorter run is repeated until a sample lasts this long */
};

struct contender {
    const char *name;
    void (*run)(void *argument);
    void (*prepare)(void *argument); /* optional; called before each sample, and not timed */
    void *argument;

    int64_t repeats; /* runs in a sample; if 0, a warm-up finds it */
    int rounds;
    double seconds[MAX_ROUNDS]; /* of one run, in each round */
};

/* Each round starts one contender further on. */
void take_turns(struct contender *contenders, int count, struct schedule schedule);

double median_seconds(const struct contender *contender);

/* The interquartile range over the median. */
double spread(const struct contender *contender);

/* The median over rounds of the ratio of two times from the same call of take_turns. */
double time_ratio(const struct contender *numerator, const struct contender *denominator);

#endif
