/* For each element of a tensor, the most by which rounding alone may set two right runs apart. It
 * is carried from step to step through the rule, going by a run in f64. */
#ifndef PARITY_ROUNDING_H
#define PARITY_ROUNDING_H

#include "run.h"

/* The most that storing a number costs. */
struct grain {
    double relative;
    double absolute;   /* where the format's range ends */
    double of_block;   /* relative to the largest value of its block */
    double of_roots;   /* the same for an m that is coded in units of the root of v */
    double of_maximum; /* for a v that is coded as a fraction of its maximum */
};

struct rounding {
    double arithmetic;    /* the relative error of one operation */
    double of_a_constant; /* the error of a number just under 1, such as a beta held in f32 */
    struct grain grains[RESULTS];
    double *allowances[RESULTS];
    double *fed_to_m, *fed_to_v; /* the parts of those that coupled decay took from the weight's */
};

/* The buffers of the run in f64. One that it lacks is zeros. */
struct values {
    double *of[RESULTS];
};

struct rounding start_rounding(const struct traced *tensor, enum precision precision,
                               const struct values *start);
void end_rounding(struct rounding *rounding);

/* After each step of the run in f64. */
void follow_step(struct rounding *rounding, const struct run *in_f64,
                 const struct traced_step *step, const struct values *before,
                 const struct values *after);

/* Whether both runs round this buffer, or what it is made from, stochastically and alike. */
bool rounds_by_the_same_chance(const struct traced *tensor, enum result result);

#endif
