/* A workload in host memory, with an optimizer over it. */
#ifndef BENCH_MODEL_H
#define BENCH_MODEL_H

#include <optim.h>

#include "workloads.h"

/* A tensor or a part of one. moment2_max is NULL without AMSGrad. */
struct span {
    float *weights, *grad, *moment1, *moment2, *moment2_max;
    int64_t count;
};

struct model {
    struct workload workload;
    struct span *tensors;
    optim_config config;
    optim_optimizer *optimizer;
    int threads;
};

/* Allocates each tensor's weights and gradient separately, and fills them. */
struct model model_create(const char *workload);
void model_destroy(struct model *model);

/* Gives the model a fresh AdamW optimizer, in place of any other, and takes the first step. */
void model_start(struct model *model, bool amsgrad, int threads, const optim_allocator *allocator);

/* The bytes that a step must read and write for each element. */
int traffic_per_element(const struct model *model);

/* optim_step, in the form that a contender has. */
void step_optimizer(void *optimizer);

static inline struct span span_part(struct span span, int64_t first, int64_t count) {
    return (struct span){span.weights + first,
                         span.grad + first,
                         span.moment1 + first,
                         span.moment2 + first,
                         span.moment2_max ? span.moment2_max + first : NULL,
                         count};
}

#endif
