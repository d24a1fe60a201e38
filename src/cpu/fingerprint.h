/* The CPU's `fingerprint`. */
#ifndef CPU_FINGERPRINT_H
#define CPU_FINGERPRINT_H

#include "backend.h"

uint64_t cpu_fingerprint(const struct device *device, const void *memory, size_t bytes);

#endif
