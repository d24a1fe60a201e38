#include <stdlib.h>
#include <string.h>

#include "../src/base/os/clock.h"
#include "driver.h"

static double sample(const struct implementation *timed) {
    if (timed->prepare)
        timed->prepare(timed->argument);
    /* A short step must not pay for what the previous implementation did to the caches. */
    if (timed->repeats > 1)
        timed->step(timed->argument);
    const double start = steady_seconds();
    for (int64_t i = 0; i < timed->repeats; i++)
        timed->step(timed->argument);
    return (steady_seconds() - start) / (double)timed->repeats;
}

/* It takes two long samples in a row, since one may be a cold start or an interruption. */
static void warm_up(struct implementation *timed) {
    timed->repeats = 1;
    for (int long_samples = 0; long_samples < 2;)
        if (sample(timed) * (double)timed->repeats >= 1e-3 * options.sample_ms) {
            long_samples++;
        } else {
            long_samples = 0;
            timed->repeats *= 2;
        }
}

void time_rounds(struct implementation *implementations, int count, int rounds) {
    for (int i = 0; i < count; i++) {
        implementations[i].rounds = rounds;
        if (implementations[i].repeats == 0)
            warm_up(&implementations[i]);
    }
    for (int round = 0; round < rounds; round++)
        for (int i = round; i < round + count; i++)
            implementations[i % count].seconds[round] = sample(&implementations[i % count]);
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

double median_seconds(const struct implementation *timed) {
    return quantile(timed->seconds, timed->rounds, 0.5);
}

double spread_percent(const struct implementation *timed) {
    const double low = quantile(timed->seconds, timed->rounds, 0.25);
    return 100 * (quantile(timed->seconds, timed->rounds, 0.75) - low) / median_seconds(timed);
}

double time_ratio(const struct implementation *numerator,
                  const struct implementation *denominator) {
    double ratios[MAX_ROUNDS];
    for (int round = 0; round < numerator->rounds; round++)
        ratios[round] = numerator->seconds[round] / denominator->seconds[round];
    return quantile(ratios, numerator->rounds, 0.5);
}
