/* Saving a run and resuming it. One file holds the weights, the optimizer and how far it got. */
#ifndef EXAMPLES_PROGRESS_H
#define EXAMPLES_PROGRESS_H

#include "options.h"
#include "rng.h"

#include <optim.h>

typedef struct checkpoint_paths {
    const char *save, *resume; /* either may be NULL */
} checkpoint_paths;

option_entry resume_option(checkpoint_paths *paths);

/* What must be the same for one run to carry on from another. */
typedef struct run_identity {
    const char *unit;  /* what `done` counts: "epoch" or "step" */
    uint32_t data_crc; /* of the training data */
} run_identity;

/* Fails if saving would replace a file that is no checkpoint, such as the data. */
void check_save_path(checkpoint_paths paths);

/* Without a path this does nothing. */
void save_progress(checkpoint_paths paths, optim_optimizer *optimizer, run_identity identity,
                   int done, rng generator);

/* Returns `done`, or without a path 0. */
int resume_progress(checkpoint_paths paths, optim_optimizer *optimizer, run_identity identity,
                    rng *generator);

#endif
