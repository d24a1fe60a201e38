/* What a GPU is asked to do to the messages of a sharded step. */
#ifndef FUSED_EXCHANGE_H
#define FUSED_EXCHANGE_H

#include "fused/decision.h"

/* Of whole elements, and so of an even number of bytes. */
struct copy {
    char *to;
    const char *from; /* NULL for zeros */
    size_t bytes;
};

/* An average is the sum of these in order, over the divisor. One of them is this rank's own, and
 * the others lie `stride` bytes apart. */
struct addends {
    size_t stride;
    int32_t count; /* 0 if there is nothing to average */
    int32_t own;
    int32_t divisor;
};

SHARED const char *addend_at(const struct addends *addends, const char *own, const char *others,
                             int32_t index) {
    if (index == addends->own)
        return own;
    return others + (size_t)(index - (index > addends->own)) * addends->stride;
}

/* Consecutive elements to average. */
struct segment {
    char *averages; /* doubles for f64 addends, and otherwise floats */
    const char *own, *others;
    int64_t count;
    int32_t dtype;
};

/* What a rank tells the others at the start of a collective call. */
struct summary {
    uint64_t signature; /* a digest of all that decides which messages follow */
    uint64_t values;    /* and one of the numbers on which the ranks must agree too */
    uint32_t skip_reasons;
    uint32_t wait_mode; /* an `enum wait_mode` */
};

enum wait_mode {
    UNHEARD,
    DOES_NOT_WAIT, /* its host has not waited, and has queued the whole call */
    WAITS_ON_HOST  /* to compare in full */
};

/* What every rank makes of all the summaries. */
struct verdict {
    optim_measurement found; /* bad indices, with which a measurement starts */
    uint32_t skip_reasons;
    int32_t first_running_ahead; /* a rank, or -1 */
};

/* The ways in which the updated rows of a lazy table travel, in the order that they are taken.
 * `rows` has `each` entries for every rank, and a buffer has a row of weights for each entry. */
enum row_move_kind {
    OFFER, /* writes the rows that this rank keeps, and zeros for all others */
    PICK,  /* combines every rank's offer for this rank's entries */
    PLACE  /* writes the rows that other ranks keep into the weights */
};

struct row_move {
    enum row_move_kind kind;
    const int64_t *rows; /* -1 in an entry that has none */
    char *weights;       /* of the whole table */
    const char *from;
    char *to;
    int64_t each, row_bytes;
    int64_t shard_first, shard_end, row_count;
    int32_t ranks;
};

#endif
