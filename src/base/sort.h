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

/* In n log n time on any input, and in linear time on sorted input. `spare` has room for half of
 * the items. */
void merge_sort(void *items, void *spare, size_t count, size_t width,
                int (*compare)(const void *, const void *));

#endif
