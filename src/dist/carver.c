#include "dist/carver.h"

void *carve(struct carver *carver, int64_t count, size_t each) {
    char *part = carver->memory ? carver->memory + carver->used : NULL;
    carver->used += round_up((size_t)count * each, CACHE_LINE_BYTES);
    return part;
}
