/* One tensor of a trace, as liboptim steps it in one place and precision. Each call may fail(). */
#ifndef PARITY_RUN_H
#define PARITY_RUN_H

#include "trace.h"

/* A backend, with an instruction set or a GPU. */
struct target {
    char name[24];
    optim_context *context;
    int device;
};

/* One step, as the trace has it. */
struct traced_step {
    optim_config config;
    struct traced_gradient gradient;
    bool is_idle; /* it has none, so only the average moves */
    double max_grad_norm;
    float loss_scale;
    bool check_finite;
    const optim_measurement *measurement; /* of all tensors; NULL if the step needs none */
};

struct run {
    const struct target *target;
    optim_optimizer *optimizer;
    optim_tensor tensor;
    bool is_f64, averages_idle_weights;
    void *grad, *rows, *on_host;
    struct scalars *scalars;
};

/* In f64, or else in the trace's own formats. */
struct run start_run(const struct trace *trace, const struct traced *tensor,
                     const struct target *target, bool is_f64, const optim_config *config,
                     int64_t step_count);
void end_run(struct run *run);

/* Adds the step's gradient to a measurement. The run must be on the host. */
void measure_step(struct run *run, const struct traced_step *step, optim_measurement *sum);

void advance_run(struct run *run, const struct traced_step *step);

int64_t step_count_of(const struct run *run);

/* A buffer that the options do not call for reads as zeros. */
void read_result(const struct run *run, enum result result, double *values);

#endif
