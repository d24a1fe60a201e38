/* Taking real steps, to see what an optimizer adds to a process. */
#ifndef FOOTPRINT_MEASURE_H
#define FOOTPRINT_MEASURE_H

#include "sizes.h"

/* All are beyond the weights and gradients. */
struct measured {
    int64_t reported; /* by optim_get_memory, in all */
    int64_t reported_maximum;
    int64_t resident; /* as the operating system saw it */
    int64_t on_gpu;   /* as the driver saw it, which counts other processes too */
};

/* `device` is OPTIM_HOST or a GPU's ordinal. */
struct measured measure(const struct model *model, struct format format, struct setting setting,
                        bool amsgrad, int device);

#endif
