/* The ways to store a model that the benchmarks compare, and a workload stored in one of them. */
#ifndef BENCH_FORMATS_H
#define BENCH_FORMATS_H

#include <optim.h>

#include "workloads.h"

struct format {
    const char *name;
    optim_dtype dtype; /* of the weights and the gradients */
    optim_master master;
    optim_format moments;

    /* The target for GPT-2 without AMSGrad: bytes a parameter, weights and gradients included. */
    double most_bytes;
};

/* The first is plain f32. */
enum { FORMATS = 5 };
extern const struct format formats[FORMATS];

struct formatted_model {
    struct workload workload;
    optim_tensor *tensors;
    optim_optimizer *optimizer;
};

/* Allocates and fills the weights and gradients, and takes the first step of AdamW. */
struct formatted_model formatted_model_create(const char *workload, const struct format *format,
                                              bool amsgrad, int threads);
void formatted_model_destroy(struct formatted_model *model);

#endif
