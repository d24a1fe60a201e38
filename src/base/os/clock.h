/* Time that no setting of the clock disturbs. */
#ifndef BASE_OS_CLOCK_H
#define BASE_OS_CLOCK_H

#include <stdint.h>

/* It leaves the floating-point flags alone. */
int64_t steady_nanoseconds(void);

static inline double steady_seconds(void) {
    return 1e-9 * (double)steady_nanoseconds();
}

#endif
