#include "base/bump.h"

void *bump_allocate(struct bump_allocator *bump, int64_t count, size_t each) {
    char *part = bump->memory ? bump->memory + bump->used : NULL;
    bump->used += round_up((size_t)count * each, CACHE_LINE_BYTES);
    return part;
}
