/* What in a trace may be behind a mismatch that no option explains. */
#ifndef PARITY_HINTS_H
#define PARITY_HINTS_H

#include "trace.h"

enum { MOST_HINTS = 3, HINT_BYTES = 320 };

struct hints {
    char of[MOST_HINTS][HINT_BYTES];
    int count;
};

struct hints hints_for(const struct traced *tensor);

#endif
