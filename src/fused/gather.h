/* Moving rows of state to their places in a resized tensor. */
#ifndef FUSED_GATHER_H
#define FUSED_GATHER_H

#include "fused/tensor.h"

/* A row without a source is left as it is. The sources have been checked. */
struct gather {
    const int64_t *sources; /* with NULL, a row comes from its own place if there was one */
    int64_t rows, old_rows;
    /* Either the bytes of one buffer, */
    char *to;
    const char *from;
    int64_t row_bytes;
    /* or, without a `to`, all the moments of a tensor whose rows cut through blocks. A new block's
     * elements may come from several others, so they are loaded, and stored under a base of its
     * own. Values stay as they were, unless they are below its reach. */
    struct buffers new_moments, old_moments;
    int64_t row_width;
    struct layout layout;
};

/* -1 if it has none. */
SHARED int64_t source_of(const struct gather *gather, int64_t row) {
    if (gather->sources)
        return gather->sources[row];
    return row < gather->old_rows ? row : -1;
}

/* Bytes or elements. */
SHARED int64_t units_to_gather(const struct gather *gather) {
    return gather->rows * (gather->to ? gather->row_bytes : gather->row_width);
}

#endif
