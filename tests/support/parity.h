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

/* From a row of `schedule` and a row of `cases`. */
optim_config recorded_config(const double *hyper, const double *flags);

/* For f64, the largest relative error of any element against the framework's f64 run. For any other
 * dtype, the distance from that run over the distance of the framework's own f32 run. A NaN counts
 * as infinite, so that no maximum can lose it. */
double parity_error(optim_dtype dtype, const double *values, const double *f64_run,
                    const double *f32_run, int count);
double parity_bound(optim_dtype dtype);

/* The parity_error of `count` values, which are elements from `first` on of one of a case's
 * buffers at a checkpoint. */
double checkpoint_error(const struct trace *trace, int case_index, enum part part, int point,
                        optim_dtype dtype, const double *values, int first, int count);

#endif
