/* Looking for one option that would make a trace agree. */
#ifndef PARITY_EXPLAIN_H
#define PARITY_EXPLAIN_H

#include "replay.h"

enum { MOST_EXPLANATIONS = 8 };

struct explanation {
    const char *entry; /* of the trace, which would need another value */
    int64_t value;
    const char *meaning;
};

/* `fits` has one for each tensor. Returns how many explanations there are. */
int explain(const struct replay *replay, const struct fit *fits,
            struct explanation found[MOST_EXPLANATIONS]);

#endif
