/* Moving a moment or a master between its stored format and plain values on the host. */
#ifndef CORE_STATE_TRANSFER_H
#define CORE_STATE_TRANSFER_H

#include "base/device.h"
#include "core/state/kinds.h"

enum direction { READ, WRITE };

/* What is converted at once. */
enum { PIECE_ELEMENTS = 2048 };

/* Room on the host for a piece of all that one buffer needs to be loaded or stored: the weights for
 * a master, and for a moment its bases and the moments that it is coded together with. The others
 * in `at` are NULL. */
struct staged {
    struct buffers at;
    float codes[MOMENT2_MAX - MOMENT1 + 1][PIECE_ELEMENTS];
    char bases[LAST_BASES - MOMENT1_BASES + 1][PIECE_ELEMENTS / BLOCK_ELEMENTS];
};

void stage_for(struct layout layout, int buffer, struct staged *staged);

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

/* For a tensor whose v changes its coding: stores v anew, with its maximum and an m that is
 * relative to it. A maximum that `from` lacks starts as v. New buffers must be zeroed. */
optim_status recode_moments(const struct device *device, const struct device_tensor *to,
                            const struct device_tensor *from);

/* Gives a kind of state that the tensor has the values that it starts with. */
optim_status start_state(const struct device *device, const struct device_tensor *tensor,
                         const struct state_kind *kind);

#endif
