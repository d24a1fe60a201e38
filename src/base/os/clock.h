/* Time that no setting of the clock disturbs. */
#ifndef BASE_OS_CLOCK_H
#define BASE_OS_CLOCK_H

double steady_seconds(void);

#endif
