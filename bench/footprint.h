/* Measures what an optimizer adds to a process. Use a fresh process for each call. */
#ifndef BENCH_FOOTPRINT_H
#define BENCH_FOOTPRINT_H

#include "model.h"

enum { FOOTPRINT_STEPS = 5, MAX_READINGS = 4, GPU = 0 };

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

/* Of a GPU's memory over a training step: weights, gradients and state together. */
struct training_peak {
    int64_t on_gpu; /* as the driver counts it */
    int64_t pinned;
    int64_t largest_gradient;
};

/* With bf16 weights that are rounded stochastically, and 8-bit moments. */
struct training_peak measure_training(const char *workload, bool in_backward, bool offload);

#endif
