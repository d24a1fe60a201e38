/* Sorting. Unlike qsort, it never allocates. */
#ifndef BASE_SORT_H
#define BASE_SORT_H

#include <stddef.h>
#include <stdint.h>

struct keyed {
    uint64_t key;
    uint64_t value;
};

/* Stable, and in linear time. `spare` has room for `count` entries too. Returns whichever of the
 * two holds the result. */
struct keyed *sort_by_key(struct keyed *entries, struct keyed *spare, size_t count);

/* With qsort's arguments, and in n log n time on any input. `width` is a multiple of a pointer's
 * size. */
void heap_sort(void *items, size_t count, size_t width, int (*compare)(const void *, const void *));

#endif
