/* Buffers on the host or on a GPU, by an optim_context_info's `device`. Each call may fail(). */
#ifndef TOOLS_BUFFERS_H
#define TOOLS_BUFFERS_H

#include <stddef.h>

/* Zeroed. */
void *make_buffer(int device, size_t bytes);
void free_buffer(int device, void *buffer);

/* Between such a buffer and host memory, in either direction. */
void copy_buffer(int device, void *to, const void *from, size_t bytes);

#endif
