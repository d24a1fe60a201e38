#include "large/growth.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "support/counting_allocator.h"

enum { MOST_LAPS = 12, ROUNDS = 5, GROWTH = 10 };

struct stopwatch {
    double start;
    const char *names[MOST_LAPS];
    double seconds[MOST_LAPS][ROUNDS];
    int laps, round;
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

void lap(struct stopwatch *watch, const char *name) {
    if (name) {
        EXPECT(watch->laps < MOST_LAPS);
        watch->names[watch->laps] = name;
        watch->seconds[watch->laps++][watch->round] = now() - watch->start;
    }
    watch->start = now();
}

static void run_once(job run, optim_context *context, int64_t size, struct stopwatch *watch) {
    watch->laps = 0;
    lap(watch, NULL);
    run(context, size, watch);
    OK(optim_context_destroy(context));
    release_buffers();
}

static double peak_bytes(job run, int64_t size) {
    struct allocations allocations = {0};
    optim_context *context = NULL;
    OK(create_counting_context(&allocations, &context));
    run_once(run, context, size, &(struct stopwatch){0});
    EXPECT(allocations.bytes == 0);
    return (double)allocations.peak;
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double seconds[ROUNDS]) {
    qsort(seconds, ROUNDS, sizeof *seconds, by_value);
    return seconds[ROUNDS / 2];
}

static void print_row(const char *name, const char *unit, double small, double large) {
    printf("  %-32s %-2s %11.3f %11.3f %7.2f\n", name, unit, small, large, large / small);
}

void check_growth(const char *unit, int64_t size, job run) {
    struct stopwatch small = {0}, large = {0};
    for (; small.round < ROUNDS; small.round++, large.round++) {
        run_once(run, make_context(device_options()), size, &small);
        run_once(run, make_context(device_options()), GROWTH * size, &large);
    }
    printf("%-37s %11lld %11lld %7s\n", unit, (long long)size, (long long)size * GROWTH, "growth");
    for (int i = 0; i < small.laps; i++)
        print_row(small.names[i], "ms", 1e3 * median(small.seconds[i]),
                  1e3 * median(large.seconds[i]));
    const double few = peak_bytes(run, size), many = peak_bytes(run, GROWTH * size);
    print_row("peak memory", "MB", few / 1e6, many / 1e6);
    fflush(stdout);
    EXPECT(many <= GROWTH * few);
}
