/* The tensor lists to measure, and values to fill them with. Nothing here depends on a backend. */
#ifndef BENCH_WORKLOADS_H
#define BENCH_WORKLOADS_H

#include <stdint.h>

struct workload {
    char name[32];
    int64_t *sizes; /* the elements of each tensor */
    int tensors;
    int64_t elements;
};

/* "gpt2", "resnet50", "mlp", or TENSORSxELEMENTS as in "2000x512". Exits on any other name. */
struct workload workload_create(const char *name);
void workload_destroy(struct workload *workload);

/* Exits now if workload_create would. */
void require_workload(const char *name);

/* Standard deviations that are typical of training. */
#define WEIGHT_SCALE 0.02F
#define GRADIENT_SCALE 1e-3F

/* Bell-shaped values of mean 0 and deviation `scale`, never 0 unless the scale makes them so. */
void fill_values(float *values, int64_t count, float scale, uint32_t seed);

#endif
