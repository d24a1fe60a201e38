/* Elapsed time. */
#ifndef EXAMPLES_CLOCK_H
#define EXAMPLES_CLOCK_H

/* Seconds since some fixed moment. It never goes back. */
double clock_seconds(void);

#endif
