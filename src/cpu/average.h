/* Averaging the gradients of several ranks. */
#ifndef CPU_AVERAGE_H
#define CPU_AVERAGE_H

#include "backend.h"

void cpu_average(const struct device *device, const struct averages *averages);

#endif
