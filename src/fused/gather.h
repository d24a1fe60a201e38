/* Moving rows of one buffer to their places in a resized tensor. */
#ifndef FUSED_GATHER_H
#define FUSED_GATHER_H

#include "fused/layout.h"

/* A row without a source is left as it is. The sources have been checked. */
struct gather {
    char *to;
    const char *from;
    const int64_t *sources; /* with NULL, a row comes from its own place if there was one */
    int64_t rows, old_rows;
    int64_t row_bytes;
    /* Only for an 8-bit moment, whose `to` is zeroed. */
    uint8_t *to_bases;
    const uint8_t *from_bases;
    bool is_moment1;
};

/* -1 if it has none. */
SHARED int64_t source_of(const struct gather *gather, int64_t row) {
    if (gather->sources)
        return gather->sources[row];
    return row < gather->old_rows ? row : -1;
}

SHARED int64_t blocks_to_gather(const struct gather *gather) {
    return divide_up(gather->rows * gather->row_bytes, BLOCK_ELEMENTS);
}

/* The level of what becomes element `i`, with m's sign as its own. See fused/formats.h. */
SHARED int gathered_level(const struct gather *gather, int64_t i) {
    const int64_t row = source_of(gather, i / gather->row_bytes);
    if (row < 0)
        return 0;
    const int64_t old = row * gather->row_bytes + i % gather->row_bytes;
    const int code = (uint8_t)gather->from[old], size = gather->is_moment1 ? code & 0x7f : code;
    const int level = size ? size + 8 * gather->from_bases[old / BLOCK_ELEMENTS] : 0;
    return size == code ? level : -level;
}

/* A block's elements may come from several others, so it gets a base of its own. Values stay as
 * they were, unless they are below its reach. Zeros are not written, to spare a lazy table's pages.
 */
SHARED void gather_block(const struct gather *gather, int64_t block) {
    const int64_t first = block * BLOCK_ELEMENTS;
    const int64_t end = lesser(first + BLOCK_ELEMENTS, gather->rows * gather->row_bytes);
    const int reach = gather->is_moment1 ? MOMENT1_REACH : MOMENT2_REACH;
    int base = 0;
    for (int64_t i = first; i < end; i++) {
        const int level = gathered_level(gather, i);
        const int needed = (level < 0 ? -level : level) / 8 - reach;
        base = needed > base ? needed : base;
    }
    if (base > 0)
        gather->to_bases[block] = (uint8_t)base;
    for (int64_t i = first; i < end; i++) {
        const int level = gathered_level(gather, i);
        const int size = (level < 0 ? -level : level) - 8 * base;
        if (size > 0)
            gather->to[i] = (char)(level < 0 ? size | 0x80 : size);
        else if (level != 0 && !gather->is_moment1)
            gather->to[i] = 1;
    }
}

#endif
