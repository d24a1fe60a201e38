/* All the buffers of one trial, in one allocation on the host and one on the device. Comparing two
 * arenas compares every buffer, and the gaps between them. */
#ifndef TOOLS_ARENA_H
#define TOOLS_ARENA_H

#include <optim.h>

/* What a buffer of reals is filled with. All but the first have some zeros among them. */
enum values {
    ZEROS,
    ORDINARY,
    TINY,     /* near the subnormals, or with squares that are */
    EXTREME,  /* ordinary, but for a few of any size, infinities and NaNs */
    ANY_BYTES /* of any buffer */
};

enum { MOST_BUFFERS = 48 };

struct region {
    const char *name;
    size_t first, bytes;
    int dtype; /* 0 if it does not hold reals */
};

struct arena {
    char *on_host;
    char *start; /* on the device, which may be the host */
    size_t used, capacity;
    uint64_t seed;
    struct region buffers[MOST_BUFFERS];
    int count;
};

/* The next three give NULL, or else why they failed. Close it whether it opened or not. */
const char *open_arena(struct arena *arena, int device, size_t capacity);
const char *send_arena(const struct arena *arena);
const char *fetch_arena(const struct arena *arena);
void close_arena(const struct arena *arena);

/* Gives its address on the device, which is `offset` bytes past an aligned one; NULL for no bytes.
 */
void *add_buffer(struct arena *arena, const char *name, int64_t bytes, int dtype,
                 enum values values, int offset);

/* The host's copy of what is at that address. */
void *on_host(const struct arena *arena, const void *address);

uint64_t next_random(struct arena *arena);

/* NULL if two arenas that were laid out alike hold the same. Any NaN equals any other. The text
 * lasts until the next call. */
const char *first_difference(const struct arena *actual, const struct arena *wanted);

#endif
