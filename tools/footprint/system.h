/* What the operating system says of memory. */
#ifndef FOOTPRINT_SYSTEM_H
#define FOOTPRINT_SYSTEM_H

#include <stdint.h>

/* Of this process. */
int64_t resident_bytes(void);

/* Of the machine. */
int64_t physical_bytes(void);

#endif
