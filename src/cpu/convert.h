/* Between stored state and plain values, on the host. Every backend stores the same bits, so this
 * serves a GPU's state too once it has been copied over. */
#ifndef CPU_CONVERT_H
#define CPU_CONVERT_H

#include "cpu/loops.h"

/* For a moment or the master. Buffers and values are padded, and start a block. */
void decode_state(const struct buffers *at, int buffer, int64_t count, struct layout layout,
                  float *values);
void encode_state(const struct buffers *at, int buffer, int64_t count, struct layout layout,
                  const float *values);

#endif
