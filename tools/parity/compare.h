/* How far a replay's buffer is from the recorded one. Each element is measured against its own
 * allowance for rounding, so that a large one cannot hide the others. */
#ifndef PARITY_COMPARE_H
#define PARITY_COMPARE_H

#include <stdint.h>

/* The most that an error may be. */
#define ERROR_BOUND 1.0

struct difference {
    double error;  /* the largest gap, in allowances */
    double misfit; /* the sum of their squares */
};

struct difference compare(const double *ours, const double *theirs, const double *allowances,
                          int64_t count);

/* An error for runs that round by chance, whose allowances are wide. Two such runs are equally far
 * from f64, so this counts by how many elements the recorded one is the further. */
double error_by_count(const double *ours, const double *theirs, const double *in_f64,
                      int64_t count);

#endif
