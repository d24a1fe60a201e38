/* Judging a run by a framework's trace. tests/traces/recording.py says what every trace holds. */
#ifndef SUPPORT_PARITY_H
#define SUPPORT_PARITY_H

#include "support/tensors.h"
#include "support/trace.h"

/* The buffers that a trace records, in the order of `enum part`, leaving out the gradient. */
#define EACH_RECORDED_PART(amsgrad)                                                                \
    for (enum part part = P; part <= ((amsgrad) ? VMAX : V); part = part == P ? M : part + 1)

/* As a trace names it. */
const char *part_name(enum part part);

int traced_tensors(const struct trace *trace);
int traced_cases(const struct trace *trace);

struct recorded_case {
    struct table lr, beta1, beta2, eps, weight_decay;
    bool decoupled_decay, amsgrad, maximize;
};

struct recorded_case read_case(const struct trace *trace, int case_index);
optim_config recorded_config(const struct recorded_case *recorded, int step);

/* For f64, the largest relative error of any element against the framework's f64 run. For any other
 * dtype, the distance from that run over the distance of the framework's own f32 run. */
double parity_error(optim_dtype dtype, const double *values, const double *f64_run,
                    const double *f32_run, int count);
double parity_bound(optim_dtype dtype);

/* The parity_error of `count` values of one of a case's buffers at a checkpoint. They are those of
 * whole tensors end to end, from `first_tensor` on. */
double checkpoint_error(const struct trace *trace, int case_index, enum part part, int point,
                        optim_dtype dtype, const double *values, int first_tensor, int count);

#endif
