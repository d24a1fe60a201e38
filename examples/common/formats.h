/* The number formats that --master and --moments choose. */
#ifndef EXAMPLES_FORMATS_H
#define EXAMPLES_FORMATS_H

#include "options.h"

#include <optim.h>

typedef struct formats {
    int master;  /* an optim_master; OPTIM_MASTER_DEFAULT stands for f32 weights */
    int moments; /* an optim_format */
} formats;

/* Entries for a table of options. */
option_entry master_option(formats *chosen);
option_entry moments_option(formats *chosen);

/* Of the weights and of their gradients. */
optim_dtype formats_dtype(formats chosen);

/* Gives a group the formats, and the seed of their rounding noise. */
void formats_configure(formats chosen, int seed, optim_config *config);

#endif
