/* Why a trace disagrees, or whether one that agrees could have failed to. */
#ifndef PARITY_DIAGNOSIS_H
#define PARITY_DIAGNOSIS_H

#include "replay.h"

enum { MOST_EXPLANATIONS = 8, MOST_HINTS = 3, HINT_BYTES = 320, MOST_BLIND_SPOTS = 5 };

/* One option that would make the trace agree. */
struct explanation {
    const char *entry; /* of the trace, which would need another value */
    int64_t value;
    const char *meaning;
};

/* `fits` has one for each tensor. Returns how many explanations there are. */
int explain(const struct replay *replay, const struct fit *fits,
            struct explanation found[MOST_EXPLANATIONS]);

/* What in a trace may be behind a mismatch that no option explains. */
struct hints {
    char of[MOST_HINTS][HINT_BYTES];
    int count;
};

struct hints hints_for(const struct traced *tensor);

/* A hyperparameter that the trace does not pin down: a tenth off, it fits about as well. */
struct blind_spot {
    const char *entry;
    const struct traced *tensor; /* the largest for which that is so */
};

/* `fits` has one for each tensor, from its replay as it is. Returns how many spots there are. */
int find_blind_spots(const struct replay *replay, const struct fit *fits,
                     struct blind_spot found[MOST_BLIND_SPOTS]);

#endif
