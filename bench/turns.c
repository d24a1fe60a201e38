#include "turns.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double sample(const struct contender *contender) {
    if (contender->prepare)
        contender->prepare(contender->argument);
    /* A short run must not pay for what the previous contender did to the caches. */
    if (contender->repeats > 1)
        contender->run(contender->argument);
    const double start = now();
    for (int64_t i = 0; i < contender->repeats; i++)
        contender->run(contender->argument);
    return (now() - start) / (double)contender->repeats;
}

/* It takes two long samples in a row, since one may be a cold start or an interruption. */
static void warm_up(struct contender *contender, double sample_seconds) {
    contender->repeats = 1;
    for (int long_samples = 0; long_samples < 2;)
        if (sample(contender) * (double)contender->repeats >= sample_seconds) {
            long_samples++;
        } else {
            long_samples = 0;
            contender->repeats *= 2;
        }
}

void take_turns(struct contender *contenders, int count, struct schedule schedule) {
    for (int i = 0; i < count; i++) {
        contenders[i].rounds = schedule.rounds;
        if (contenders[i].repeats == 0)
            warm_up(&contenders[i], schedule.sample_seconds);
    }
    for (int round = 0; round < schedule.rounds; round++)
        for (int turn = 0; turn < count; turn++) {
            struct contender *contender = &contenders[(round + turn) % count];
            contender->seconds[round] = sample(contender);
        }
}

static int compare_doubles(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double quantile(const double *values, int count, double fraction) {
    double sorted[MAX_ROUNDS];
    memcpy(sorted, values, (size_t)count * sizeof *values);
    qsort(sorted, (size_t)count, sizeof *sorted, compare_doubles);
    const double rank = fraction * (count - 1);
    const double below = sorted[(int)floor(rank)], above = sorted[(int)ceil(rank)];
    return below + (rank - floor(rank)) * (above - below);
}

double median_seconds(const struct contender *contender) {
    return quantile(contender->seconds, contender->rounds, 0.5);
}

double spread(const struct contender *contender) {
    const double low = quantile(contender->seconds, contender->rounds, 0.25);
    const double high = quantile(contender->seconds, contender->rounds, 0.75);
    return (high - low) / median_seconds(contender);
}

double time_ratio(const struct contender *numerator, const struct contender *denominator) {
    double ratios[MAX_ROUNDS];
    for (int round = 0; round < numerator->rounds; round++)
        ratios[round] = numerator->seconds[round] / denominator->seconds[round];
    return quantile(ratios, numerator->rounds, 0.5);
}
