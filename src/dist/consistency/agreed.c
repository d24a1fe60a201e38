#include "dist/consistency/agreed.h"

#include <string.h>

/* Never 0, which marks a free place. */
static uint64_t entry_for(uint64_t shape) {
    return shape | UINT64_C(1) << 63;
}

/* Its own, or the free one that it would get. */
static uint64_t *place_of(const struct agreed_shapes *agreed, uint64_t shape) {
    uint64_t index = shape % AGREED_PLACES;
    while (agreed->places[index] != 0 && agreed->places[index] != entry_for(shape))
        index = (index + 1) % AGREED_PLACES;
    return &agreed->places[index];
}

bool is_agreed(const struct agreed_shapes *agreed, uint64_t shape) {
    return *place_of(agreed, shape) != 0;
}

void note_agreed(struct agreed_shapes *agreed, uint64_t shape) {
    if (is_agreed(agreed, shape))
        return;
    if (agreed->count++ == MOST_AGREED_SHAPES) {
        memset(agreed->places, 0, AGREED_PLACES * sizeof *agreed->places);
        agreed->count = 1;
    }
    *place_of(agreed, shape) = entry_for(shape);
}
