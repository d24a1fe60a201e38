/* Saving a run and resuming it. One file holds the weights, the optimizer and how far it got. */
#ifndef EXAMPLES_PROGRESS_H
#define EXAMPLES_PROGRESS_H

#include "options.h"
#include "rng.h"

#include <optim.h>

typedef struct checkpoint_paths {
    const char *save, *resume; /* either may be NULL */
} checkpoint_paths;

option resume_option(checkpoint_paths *paths);

/* `done` counts epochs or steps, as `unit` says. Without a path this does nothing. */
void save_progress(checkpoint_paths paths, optim_optimizer *optimizer, const char *unit, int done,
                   rng generator);

/* Returns `done`, or without a path 0. */
int resume_progress(checkpoint_paths paths, optim_optimizer *optimizer, const char *unit,
                    rng *generator);

#endif
