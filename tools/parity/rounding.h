/* What rounding alone may cost a run of one tensor, going by the same run in f64. Without such an
 * allowance, two right runs would be told apart by their luck. */
#ifndef PARITY_ROUNDING_H
#define PARITY_ROUNDING_H

#include "run.h"

struct rounding {
    int64_t updates;
    double sizes[RESULTS]; /* the largest 2-norm of late, since a buffer may pass through zero */
    double of_beta1, of_beta2; /* the relative errors of 1 - beta, if a beta is held in f32 */
    double of_weights;         /* what those, and 1 - lr * weight_decay in f32, have added up to */
    double path;               /* how far the weights have gone */
    double *weights;           /* after the last update */
};

struct rounding start_rounding(const struct run *in_f64);

/* After each update. `scratch` has room for the tensor. */
void follow_update(struct rounding *rounding, const struct run *in_f64, const optim_config *config,
                   double *scratch);

/* As a 2-norm. */
double allowance_for(const struct rounding *rounding, const struct traced *tensor,
                     enum result result);

#endif
