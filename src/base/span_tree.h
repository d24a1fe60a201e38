/* A set of disjoint spans of addresses, in which each operation takes logarithmic time. */
#ifndef BASE_SPAN_TREE_H
#define BASE_SPAN_TREE_H

#include "base/device.h"

struct span {
    uint64_t start, end;
    uint64_t value; /* for the set's owner */
};

/* Zeroed, it is empty. Its owner grows and frees the storage. */
struct span_tree {
    struct allocation storage;
    uint32_t root, first_free, used; /* nodes count from 1 */
};

static inline struct span span_at(const void *memory, size_t bytes) {
    const struct span span = {(uintptr_t)memory, (uintptr_t)memory + (uint64_t)bytes, 0};
    return span;
}

/* The storage that it needs to take this many more spans. */
size_t span_tree_bytes(const struct span_tree *tree, size_t more);

/* The span is not empty, and overlaps none in the tree. */
void insert_span(struct span_tree *tree, struct span span);

/* The tree has a span that starts there. */
void remove_span(struct span_tree *tree, uint64_t start);

void clear_spans(struct span_tree *tree);

/* The highest span that overlaps [start, end), or NULL. It lasts until the tree changes. */
const struct span *find_span(const struct span_tree *tree, uint64_t start, uint64_t end);

#endif
