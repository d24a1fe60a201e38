/* The processes that train together. Link either alone.c or mpi.c. */
#ifndef EXAMPLES_RANKS_H
#define EXAMPLES_RANKS_H

#include <optim.h>

typedef struct ranks {
    int own, count;
} ranks;

/* From here on, only rank 0's standard output shows. */
ranks ranks_start(void);
void ranks_end(void);

optim_optimizer *ranks_create_optimizer(const optim_config *config);

double ranks_sum(double value);

#endif
