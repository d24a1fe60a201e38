#include "dist/consistency/agreed.h"

#include <string.h>

/* Never 0, which marks a free place. */
static uint64_t entry_for(uint64_t signature) {
    return signature | UINT64_C(1) << 63;
}

/* Its own, or the free one that it would get. */
static uint64_t *place_of(const struct agreed_signatures *agreed, uint64_t signature) {
    uint64_t index = signature % AGREED_PLACES;
    while (agreed->places[index] != 0 && agreed->places[index] != entry_for(signature))
        index = (index + 1) % AGREED_PLACES;
    return &agreed->places[index];
}

bool is_agreed(const struct agreed_signatures *agreed, uint64_t signature) {
    return *place_of(agreed, signature) != 0;
}

void note_agreed(struct agreed_signatures *agreed, uint64_t signature) {
    if (is_agreed(agreed, signature))
        return;
    if (agreed->count++ == MOST_AGREED_SIGNATURES) {
        memset(agreed->places, 0, AGREED_PLACES * sizeof *agreed->places);
        agreed->count = 1;
    }
    *place_of(agreed, signature) = entry_for(signature);
}
