/* How the cost of a job grows from one size to ten times that. */
#ifndef LARGE_GROWTH_H
#define LARGE_GROWTH_H

#include "support/routes.h"

struct stopwatch;

/* Ends a timed part of a job, and starts the next. With a NULL name the part is not reported. */
void lap(struct stopwatch *watch, const char *name);

typedef void (*job)(optim_context *context, int64_t size, struct stopwatch *watch);

/* Fails if the library's peak of allocated bytes grows more than tenfold. Times are only printed:
 * the medians of runs in which the two sizes take turns.
 *
 * Tables grow by doubling, so their part grows 8 times from a size such as 3,000 or 100,000, but 16
 * times from one just under a power of two. */
void check_growth(const char *unit, int64_t size, job run);

#endif
