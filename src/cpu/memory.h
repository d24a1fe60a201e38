/* The operations on the CPU's memory. */
#ifndef CPU_MEMORY_H
#define CPU_MEMORY_H

#include "base/device.h"

extern const struct memory_ops cpu_memory;

#endif
