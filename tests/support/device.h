/* The device under test. The suite is linked with one of the device_*.c files. */
#ifndef SUPPORT_DEVICE_H
#define SUPPORT_DEVICE_H

#include "optim.h"

/* Options that select the device, to which a test may add. */
optim_context_options device_options(void);

bool tests_a_gpu(void);

/* Aligned to 256 bytes, and not cleared. */
void *device_allocate(size_t bytes);
void device_release(void *memory);

/* The same for host memory that the device can use. */
void *pinned_allocate(size_t bytes);
void pinned_release(void *memory);

/* Both come after all earlier steps, and are complete on return. */
void to_device(void *to, const void *from, size_t bytes);
void to_host(void *to, const void *from, size_t bytes);

#endif
