#include "base/sort.h"

#include <string.h>

enum { WIDEST_DIGIT_BITS = 11, FEW_ENTRIES = 32 };

static void insertion_sort(struct keyed *entries, size_t count) {
    for (size_t i = 1; i < count; i++) {
        const struct keyed entry = entries[i];
        size_t at = i;
        for (; at > 0 && entries[at - 1].key > entry.key; at--)
            entries[at] = entries[at - 1];
        entries[at] = entry;
    }
}

static void sort_by_digit(const struct keyed *from, struct keyed *to, size_t count, int shift,
                          int bits) {
    const size_t last_digit = ((size_t)1 << bits) - 1;
    size_t next[1 << WIDEST_DIGIT_BITS];
    memset(next, 0, (last_digit + 1) * sizeof *next);
    for (size_t i = 0; i < count; i++)
        next[from[i].key >> shift & last_digit]++;
    for (size_t digit = 0, before = 0; digit <= last_digit; digit++) {
        const size_t here = next[digit];
        next[digit] = before;
        before += here;
    }
    for (size_t i = 0; i < count; i++)
        to[next[from[i].key >> shift & last_digit]++] = from[i];
}

static int bit_length(uint64_t x) {
    return 64 - __builtin_clzll(x);
}

/* The narrowest digit that takes the fewest passes, with no more values than there are entries. */
static int digit_bits_for(uint64_t unsorted_bits, size_t count) {
    const int span = bit_length(unsorted_bits) - __builtin_ctzll(unsorted_bits);
    const int widest = count >> WIDEST_DIGIT_BITS ? WIDEST_DIGIT_BITS : bit_length(count) - 1;
    const int passes = (span + widest - 1) / widest;
    return (span + passes - 1) / passes;
}

struct keyed *sort_by_key(struct keyed *entries, struct keyed *spare, size_t count) {
    if (count <= FEW_ENTRIES) {
        insertion_sort(entries, count);
        return entries;
    }
    uint64_t unsorted_bits = 0;
    for (size_t i = 1; i < count; i++)
        unsorted_bits |= entries[i].key ^ entries[0].key;
    while (unsorted_bits) {
        const int shift = __builtin_ctzll(unsorted_bits);
        const int bits = digit_bits_for(unsorted_bits, count);
        struct keyed *sorted = spare;
        sort_by_digit(entries, sorted, count, shift, bits);
        spare = entries;
        entries = sorted;
        unsorted_bits &= ~((((uint64_t)1 << bits) - 1) << shift);
    }
    return entries;
}

static void swap(char *a, char *b, size_t width) {
    for (size_t i = 0; i < width; i += sizeof(void *)) {
        void *held;
        memcpy(&held, a + i, sizeof held);
        memcpy(a + i, b + i, sizeof held);
        memcpy(b + i, &held, sizeof held);
    }
}

static void sift_down(char *items, size_t parent, size_t count, size_t width,
                      int (*compare)(const void *, const void *)) {
    for (size_t child = 2 * parent + 1; child < count; parent = child, child = 2 * parent + 1) {
        if (child + 1 < count && compare(items + child * width, items + (child + 1) * width) < 0)
            child++;
        if (compare(items + parent * width, items + child * width) >= 0)
            return;
        swap(items + parent * width, items + child * width, width);
    }
}

void heap_sort(void *items, size_t count, size_t width,
               int (*compare)(const void *, const void *)) {
    for (size_t parent = count / 2; parent > 0; parent--)
        sift_down(items, parent - 1, count, width, compare);
    for (size_t left = count; left > 1; left--) {
        swap(items, (char *)items + (left - 1) * width, width);
        sift_down(items, 0, left - 1, width, compare);
    }
}
