/* The shapes of the calls that the ranks have compared in full. All ranks add the same ones at the
 * same times, so all know whether the others will wait. */
#ifndef DIST_CONSISTENCY_AGREED_H
#define DIST_CONSISTENCY_AGREED_H

#include <stdbool.h>
#include <stdint.h>

/* With one more, it starts afresh. */
enum { MOST_AGREED_SHAPES = 4096, AGREED_PLACES = 2 * MOST_AGREED_SHAPES };

struct agreed_shapes {
    uint64_t *places; /* zeroed at first */
    int32_t count;
};

bool is_agreed(const struct agreed_shapes *agreed, uint64_t shape);
void note_agreed(struct agreed_shapes *agreed, uint64_t shape);

#endif
