/* Whether a trace that agrees could have failed to: it is replayed with a hyperparameter a tenth
 * off, and must then fit clearly worse. */
#ifndef PARITY_SHARPNESS_H
#define PARITY_SHARPNESS_H

#include "replay.h"

enum { MOST_BLIND_SPOTS = 5 };

/* A hyperparameter that the trace does not pin down. */
struct blind_spot {
    const char *entry;
    const struct traced *tensor; /* the largest for which that is so */
};

/* `fits` has one for each tensor, from its replay as it is. Returns how many spots there are. */
int find_blind_spots(const struct replay *replay, const struct fit *fits,
                     struct blind_spot found[MOST_BLIND_SPOTS]);

#endif
