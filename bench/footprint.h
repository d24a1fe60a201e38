/* Measures what an optimizer adds to a process. Use a fresh process for each call. */
#ifndef BENCH_FOOTPRINT_H
#define BENCH_FOOTPRINT_H

#include <stdbool.h>
#include <stdint.h>

enum { FOOTPRINT_STEPS = 5, MAX_READINGS = 4 };

struct reading {
    char measure[24];
    int64_t bytes;      /* after the last step */
    int64_t growth;     /* since the second step */
    int64_t resolution; /* the growth that the measure cannot tell from none */
};

struct footprint {
    int count;
    struct reading readings[MAX_READINGS];
};

/* By a counting allocator, and by the library's own report. */
struct footprint footprint_by_allocator(const char *workload, bool amsgrad, int threads);

/* By the operating system, with the library's default allocator. */
struct footprint footprint_by_system(const char *workload, bool amsgrad, int threads);

#endif
