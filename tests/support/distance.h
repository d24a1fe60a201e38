/* How far a run is from a framework's. */
#ifndef SUPPORT_DISTANCE_H
#define SUPPORT_DISTANCE_H

#include <math.h>
#include <stdint.h>

/* The most that an f64 run may differ from another, relative to each element. */
#define F64_BOUND 1e-12

/* The most that a narrower run may be from f64, relative to how far the framework's own is. */
#define NARROW_BOUND 2.0

/* A NaN counts as infinite, so that no maximum can lose it. */
static inline double error_ratio(double error, double allowed) {
    const double ratio = error == 0 ? 0 : error / allowed;
    return isnan(ratio) ? (double)INFINITY : ratio;
}

/* Runs that have both broken down at an element agree on it. */
static inline double gap_between(double a, double b) {
    return isfinite(a) || isfinite(b) ? fabs(a - b) : 0;
}

/* An element counts as no smaller than `least`. */
static inline double largest_relative_error(const double *values, const double *wanted,
                                            int64_t count, double least) {
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(
            largest, error_ratio(gap_between(values[i], wanted[i]), fmax(fabs(wanted[i]), least)));
    return largest;
}

static inline double distance(const double *a, const double *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += gap_between(a[i], b[i]) * gap_between(a[i], b[i]);
    return sqrt(sum);
}

#endif
