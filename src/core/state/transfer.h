/* Moving a moment or a master between its stored format and plain values on the host. */
#ifndef CORE_STATE_TRANSFER_H
#define CORE_STATE_TRANSFER_H

#include "base/device.h"
#include "core/state/kinds.h"

enum direction { READ, WRITE };

/* What is converted at once. */
enum { PIECE_ELEMENTS = 2048 };

/* Elements [first, first + count) of one buffer. Values are of the tensor's working dtype. */
struct transfer {
    const struct device *device;
    const struct device_tensor *tensor;
    enum direction direction;
    int buffer;
    int64_t first, count;
    char *values;
};

/* The range has been checked. Memory use does not depend on its length. */
optim_status transfer_values(const struct transfer *transfer);

/* device_copy into one of a tensor's buffers, which leaves a lazy table's unused pages untouched.
 */
optim_status write_stored(const struct device *device, const struct device_tensor *tensor, char *to,
                          const char *from, size_t bytes);

/* Between two formats of one tensor's buffer, neither f64. `to` must be zeroed. */
optim_status transcode(const struct device *device, const struct device_tensor *to,
                       const struct device_tensor *from, int buffer);

/* Gives a kind of state that the tensor has the values that it starts with. */
optim_status start_state(const struct device *device, const struct device_tensor *tensor,
                         const struct state_kind *kind);

#endif
