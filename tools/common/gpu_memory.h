/* Buffers on a GPU, for programs that must also build without CUDA. The build links
 * gpu_memory_cuda.c or gpu_memory_absent.c. Each call on a buffer gives NULL, or else why it
 * failed. */
#ifndef TOOLS_GPU_MEMORY_H
#define TOOLS_GPU_MEMORY_H

#include <stddef.h>

/* Zeroed, and ready for work on any stream. */
const char *gpu_allocate(int device, size_t bytes, void **memory);
const char *gpu_release(void *memory);

/* In either direction, after all work on the default stream. */
const char *gpu_copy(void *to, const void *from, size_t bytes);

/* By every process, as the driver counts it once the device is idle. */
const char *gpu_bytes_in_use(int device, size_t *bytes);

/* The versions of CUDA that the driver supports and that the program was built with, as a text. */
const char *gpu_versions(void);

#endif
