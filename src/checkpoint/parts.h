/* How a tensor's buffers appear in a checkpoint. */
#ifndef CHECKPOINT_PARTS_H
#define CHECKPOINT_PARTS_H

#include "checkpoint/checksum.h"
#include "checkpoint/text.h"
#include "core/tensors/shards.h"

/* The most that goes between a device and a file at once. */
enum { IO_BYTES = 256 * 1024 };

struct part {
    char *memory;
    int64_t count;
    int dtype; /* OTHER_DTYPE if the tensor has no such part */
    int bits;  /* of one value */
};

/* Here and below, `buffer` is any below ALL_BUFFER_KINDS. */
static inline bool is_saved(int buffer) {
    return buffer != GRAD && buffer != GRAD_SUM;
}

struct part part_of(const struct device_tensor *tensor, int buffer);

/* The values of it that a rank keeps. What is replicated is taken from rank 0. */
struct shard shard_of_part(const optim_optimizer *opt, int32_t slot, int buffer, int32_t rank);

static inline int64_t part_bytes(struct part part) {
    return bytes_of_codes(part.bits, part.count);
}

static inline size_t next_io_bytes(int64_t done, int64_t total) {
    return (size_t)lesser(total - done, IO_BYTES);
}

/* What follows the tensor's key in the entry's name; NULL for the gradient, which is not saved. */
const char *suffix_of(int buffer);

/* In a file of an earlier version, an entry of that name is the weights of another tensor. */
static inline int first_version_with(int buffer) {
    if (buffer == EMA_STAMPS || buffer == EMA_CLOCK)
        return THIRD_VERSION;
    return buffer == MOMENT_FACTORS || buffer == NORM_AVERAGE || buffer == EMA ? SECOND_VERSION
                                                                               : FIRST_VERSION;
}

/* Whether a file may have a buffer in this dtype. `format` is the file's for a kind of state. */
bool can_hold(int buffer, int format, int dtype);

/* For state whose format the file does not name. Before version 3, its dtype told that. */
int format_by_dtype(int buffer, int dtype);

/* The tensor's name, or else its id. */
const char *key_of(const optim_optimizer *opt, int32_t slot, struct digits *digits);

#endif
