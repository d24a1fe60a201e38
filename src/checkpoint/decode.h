/* From entries of any real dtype, with any master, to plain values. */
#ifndef CHECKPOINT_DECODE_H
#define CHECKPOINT_DECODE_H

#include "checkpoint/source.h"
#include "core/state/transfer.h"

enum { DECODED_ELEMENTS = PIECE_ELEMENTS };

union values {
    float floats[DECODED_ELEMENTS];
    double doubles[DECODED_ELEMENTS];
};

/* Elements of a file, from the start of a block on. */
struct encoded {
    int64_t count;
    int buffer;
    int dtype;
    int master; /* for weights: an optim_master, or 0 */
    union values stored;
    float companion[DECODED_ELEMENTS]; /* the weights' master */
};

/* `dtype` is OPTIM_F32 or OPTIM_F64. */
void decode_values(struct encoded *encoded, int dtype, union values *values);

/* PyTorch keeps it as a float. */
optim_status decode_step(const struct source *source, const struct entry *entry, int64_t *step);

#endif
