/* What the two trainers share: their common options, what they say of their setup, and saving and
 * resuming. One file holds the weights, the optimizer and how far the run got. */
#ifndef EXAMPLES_RUN_H
#define EXAMPLES_RUN_H

#include "options.h"
#include "rng.h"

#include <optim.h>

typedef struct run_options {
    double lr;
    int seed, threads;
    int master;                /* an optim_master; OPTIM_MASTER_DEFAULT stands for f32 weights */
    int moments;               /* which run_config makes formats of */
    const char *save, *resume; /* either may be NULL */
} run_options;

/* Parses the program's own options and these, of which the program gives lr its default. */
void run_start(run_options *run, int argc, char **argv, const char *summary,
               const option_entry *own);

/* Of the weights and of their gradients. */
optim_dtype run_dtype(const run_options *run);

/* AdamW in the chosen formats. */
optim_config run_config(const run_options *run);

/* Prints what speed and memory depend on. */
void print_setup(const optim_optimizer *optimizer);

double clock_seconds(void);

/* -- progress.c */

/* What must be the same for one run to carry on from another. */
typedef struct run_identity {
    const char *unit;  /* what `done` counts: "epoch" or "step" */
    uint32_t data_crc; /* of the training data */
} run_identity;

/* Fails if saving would replace a file that is no checkpoint, such as the data. */
void check_save_path(const char *path);

/* Without a path these do nothing, and the second returns 0 for `done`. */
void save_progress(const char *path, optim_optimizer *optimizer, run_identity identity, int done,
                   rng generator);
int resume_progress(const char *path, optim_optimizer *optimizer, run_identity identity,
                    rng *generator);

#endif
