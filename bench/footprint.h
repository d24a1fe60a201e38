/* Measures what an optimizer adds to a process. Use a fresh process for each call. */
#ifndef BENCH_FOOTPRINT_H
#define BENCH_FOOTPRINT_H

#include "model.h"

enum { FOOTPRINT_STEPS = 5, MAX_READINGS = 4, GPU = 0 };

/* Exits unless a call of gpu_memory.h has succeeded. */
void require_gpu(const char *fault);

enum meter {
    HOST_ALLOCATOR, /* a counting allocator, and the library's own report */
    HOST_SYSTEM,    /* the operating system, with the library's default allocator */
    GPU_ALLOCATOR,  /* the same two for the first GPU */
    GPU_DRIVER,     /* which counts other processes too */
    WHOLE_MODEL     /* as HOST_SYSTEM, with the weights and gradients included */
};

struct footprint {
    struct reading {
        char measure[24];   /* empty in those that a meter leaves out */
        int64_t bytes;      /* after the last step */
        int64_t growth;     /* since the second step */
        int64_t resolution; /* the growth that the measure cannot tell from none */
        int64_t granule;    /* what the measure may round `bytes` by */
    } readings[MAX_READINGS];
};

struct probe {
    enum meter meter;
    int format, threads;
    bool amsgrad;
};

struct footprint measure_footprint(struct probe probe, const char *workload);

#endif
