#include "compare.h"

#include <math.h>

/* Chance exceeds so many standard deviations once in a billion times. */
#define MOST_DEVIATIONS 6

/* Runs that have both broken down at an element agree on it. An allowance that is no number comes
 * from a run in f64 that has, and then nothing is known of the element. */
static double gap_in_allowances(double ours, double theirs, double allowance) {
    if (!isfinite(ours) != !isfinite(theirs))
        return (double)INFINITY;
    const double gap = fabs(ours - theirs) / allowance;
    return isfinite(ours) && !isnan(gap) ? gap : 0;
}

struct difference compare(const double *ours, const double *theirs, const double *allowances,
                          int64_t count) {
    struct difference difference = {0};
    for (int64_t i = 0; i < count; i++) {
        const double gap = gap_in_allowances(ours[i], theirs[i], allowances[i]);
        difference.error = fmax(difference.error, gap);
        difference.misfit += gap * gap;
    }
    return difference;
}

double error_by_count(const double *ours, const double *theirs, const double *in_f64,
                      int64_t count) {
    double differing = 0, lead = 0;
    for (int64_t i = 0; i < count; i++) {
        if (ours[i] == theirs[i])
            continue;
        differing++;
        lead += fabs(theirs[i] - in_f64[i]) > 2 * fabs(ours[i] - in_f64[i]) ? 1 : -1;
    }
    return lead > 0 ? lead / (MOST_DEVIATIONS * sqrt(differing)) : 0;
}
