/* The peak of a GPU's memory over a training step: weights, gradients and state together. */
#ifndef BENCH_TRAINING_H
#define BENCH_TRAINING_H

#include "model.h"

struct training_peak {
    int64_t on_gpu; /* as the driver counts it */
    int64_t pinned;
    int64_t largest_gradient;
};

/* With bf16 weights that are rounded stochastically, and 8-bit moments. */
struct training_peak measure_training(const char *workload, bool in_backward, bool offload);

#endif
