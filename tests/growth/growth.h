/* How the cost of a job grows from one size to ten times that. The cost is counted, not timed: the
 * library is built to report each basic block that it enters, and the bytes that it has libc move.
 */
#ifndef GROWTH_GROWTH_H
#define GROWTH_GROWTH_H

#include "support/routes.h"

struct meter;

/* Ends a counted part of a job, and starts the next. With a NULL name the part is left out. */
void end_part(struct meter *meter, const char *name);

typedef void (*job)(optim_context *context, int64_t size, struct meter *meter);

/* Prints the counts. True if the peak of allocated bytes grows at most tenfold, and the work of
 * each part no faster than a sort's does.
 *
 * Tables grow by doubling, so their part grows 8 times from a size such as 3,000, but 16 times from
 * one just under a power of two. */
bool grows_in_proportion(const char *unit, int64_t size, job run);

/* Prints the counts. True if no part takes over twice the work among 100,000 as among 100. */
bool costs_the_same(const char *unit, job run);

#endif
