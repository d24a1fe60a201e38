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

// NOLINTNEXTLINE(misc-no-recursion): each level halves the count
void merge_sort(void *items, void *spare, size_t count, size_t width,
                int (*compare)(const void *, const void *)) {
    if (count < 2)
        return;
    char *out = items, *right = out + count / 2 * width, *const end = out + count * width;
    merge_sort(out, spare, count / 2, width, compare);
    merge_sort(right, spare, count - count / 2, width, compare);
    if (compare(right - width, right) <= 0)
        return;
    /* Once the left half is used up, the rest of the right one is in its place. */
    for (const char *left = memcpy(spare, out, (size_t)(right - out)); out < right; out += width) {
        if (right < end && compare(left, right) > 0) {
            memcpy(out, right, width);
            right += width;
        } else {
            memcpy(out, left, width);
            left += width;
        }
    }
}
