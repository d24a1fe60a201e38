/* Moving rows to their places in a resized tensor. */
#ifndef CPU_GATHER_H
#define CPU_GATHER_H

#include "backend.h"

optim_status cpu_gather(const struct device *device, const struct gather *gather);

#endif
