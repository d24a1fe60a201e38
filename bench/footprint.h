/* Measures what an optimizer adds to a process. Use a fresh process for each call. */
#ifndef BENCH_FOOTPRINT_H
#define BENCH_FOOTPRINT_H

#include <optim.h>

enum { FOOTPRINT_STEPS = 5, MAX_READINGS = 4 };

struct reading {
    char measure[24];
    int64_t bytes;      /* after the last step */
    int64_t growth;     /* since the second step */
    int64_t resolution; /* the growth that the measure cannot tell from none */
    int64_t granule;    /* what the measure may round `bytes` by */
};

struct footprint {
    int count;
    struct reading readings[MAX_READINGS];
};

/* By a counting allocator, and by the library's own report. */
struct footprint footprint_by_allocator(const char *workload, bool amsgrad, int threads);

/* By the operating system, with the library's default allocator. */
struct footprint footprint_by_system(const char *workload, bool amsgrad, int threads);

/* The same two for the memory of the first GPU. The driver counts other processes too. */
struct footprint gpu_footprint_by_allocator(const char *workload, bool amsgrad, int threads);
struct footprint gpu_footprint_by_driver(const char *workload, bool amsgrad, int threads);

/* By the operating system, for a whole model in formats[format], weights and gradients included.
 * The readings are the resident memory and its peak. */
struct footprint footprint_of_format(int format, const char *workload, bool amsgrad, int threads);

/* -- What those share. */

/* Sets the `bytes` of each reading. */
typedef void meter(const optim_optimizer *optimizer, const void *source,
                   struct footprint *footprint);

/* The optimizer has taken its first step. */
void read_while_stepping(optim_optimizer *optimizer, meter *read_meter, const void *source,
                         struct footprint *footprint);

struct tally {
    int64_t live, peak;
};

/* `bytes` is negative for a release. */
void tally_add(struct tally *tally, int64_t bytes);

#endif
