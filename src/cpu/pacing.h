/* Taking fewer threads while more do not help.
 *
 * A parallel region ends only when all of its threads have run. If other programs want the cores,
 * one may be off its core for milliseconds, which is many times as long as a small step. So each
 * region is compared with what half its team would have taken. A team that has lost more than it
 * has gained is halved for several times as long as the loss, and then all threads are tried again.
 * This file reads no clock: all times are given to it, in nanoseconds. */
#ifndef CPU_PACING_H
#define CPU_PACING_H

#include <stdatomic.h>

#include "base/heap.h"
#include "fused/shared.h"

enum {
    /* A thread that loses its core is away for longer than this, and an interrupt is shorter. */
    SHORTEST_STALL = 250000,
    /* Enough for a rare stall on a quiet machine, and no more, since a new load uses it all up. */
    MOST_CREDIT = 10000000,
    /* After a region, OpenMP's threads spin for about this long, and take time from the caller. */
    UNSEEN_LOSS = 5000000,
    /* A process that was suspended has lost time to nobody. */
    MOST_DEBT = 500000000,
    /* A halving lasts this many times the loss. The factor grows while the load stays. */
    LEAST_BACKOFF = 4,
    MOST_BACKOFF = 64
};

struct pacing {
    int64_t credit; /* what the present team has gained over half of it */
    int64_t debt;   /* how much longer the halvings last */
    int32_t halvings;
    int32_t most_tasks; /* of a region that has lost; a larger one may still gain */
    int32_t backoff;
};

/* The first regions start the threads and touch fresh pages, which is no sign of load. */
#define FRESH_PACING                                                                               \
    { .credit = MOST_CREDIT }

/* One thread's part in a region. CPUs fetch lines in pairs. */
struct share {
    _Alignas(2 * CACHE_LINE_BYTES) atomic_int taken; /* of its tasks, by any thread */
    /* What the thread has done in all. */
    int32_t tasks;
    int64_t time;
};

struct outcome {
    int64_t time; /* from start to end */
    int32_t tasks, threads;
    const struct share *shares; /* unless it had one thread */
};

/* How long the tasks would have taken one after another. A thread's time includes any that it has
 * spent off its core, which the fastest thread's pace shows. */
static inline int64_t time_of_work(const struct outcome *outcome) {
    int64_t total = 0, fastest = outcome->shares->time / outcome->shares->tasks;
    /* Then no thread has stalled, and it is not worth fetching the others' lines. */
    if (outcome->time < SHORTEST_STALL)
        return fastest * outcome->tasks;
    for (int32_t i = 0; i < outcome->threads; i++) {
        total += outcome->shares[i].time;
        fastest = lesser(fastest, outcome->shares[i].time / outcome->shares[i].tasks);
    }
    return lesser(total,
                  fastest * outcome->tasks + (int64_t)SHORTEST_STALL * (outcome->threads - 1));
}

static inline int32_t paced_threads(const struct pacing *pacing, int32_t tasks, int32_t wanted) {
    const int32_t threads = tasks <= pacing->most_tasks ? wanted >> pacing->halvings : wanted;
    return threads > 1 ? threads : 1;
}

/* How long to do without the threads that have overdrawn the credit. */
static inline int64_t penalty_for(struct pacing *pacing, const struct outcome *outcome) {
    if (outcome->time < SHORTEST_STALL) /* no sign of load: the regions are just too small */
        return -pacing->credit * MOST_BACKOFF;
    pacing->backoff =
        pacing->backoff ? (int32_t)lesser(4L * pacing->backoff, MOST_BACKOFF) : LEAST_BACKOFF;
    return (UNSEEN_LOSS - pacing->credit) * pacing->backoff;
}

static inline void halve_team(struct pacing *pacing, const struct outcome *outcome) {
    const int32_t tasks = outcome->tasks;
    pacing->debt = lesser(pacing->debt + penalty_for(pacing, outcome), MOST_DEBT);
    pacing->credit = 0;
    pacing->halvings += tasks <= pacing->most_tasks || pacing->halvings == 0;
    pacing->most_tasks = tasks > pacing->most_tasks ? tasks : pacing->most_tasks;
}

static inline void note_region(struct pacing *pacing, const struct outcome *outcome) {
    if (outcome->tasks <= pacing->most_tasks)
        pacing->debt -= outcome->time;
    if (outcome->threads > 1)
        pacing->credit += time_of_work(outcome) / (outcome->threads / 2) - outcome->time;

    if (pacing->credit < -2L * SHORTEST_STALL) {
        halve_team(pacing, outcome);
    } else if (pacing->halvings > 0 && pacing->debt <= 0) {
        *pacing = (struct pacing){.backoff = pacing->backoff};
    } else if (pacing->credit > MOST_CREDIT) {
        pacing->credit = MOST_CREDIT;
        pacing->backoff = pacing->halvings > 0 ? pacing->backoff : 0;
    }
}

#endif
