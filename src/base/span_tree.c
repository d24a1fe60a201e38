/* A treap: a search tree by address, and a heap by a hash of it, which keeps it shallow. */
#include "base/span_tree.h"

struct node {
    struct span span;
    uint32_t lower, higher;
};

static struct node *node_at(const struct span_tree *tree, uint32_t number) {
    return (struct node *)tree->storage.memory + (number - 1);
}

static uint64_t priority_of(const struct node *node) {
    const uint64_t spread = node->span.start * 0x9e3779b97f4a7c15U;
    return (spread ^ spread >> 32) * 0xd6e8feb86659fd93U;
}

static uint32_t *child_toward(struct node *node, uint64_t start) {
    return start < node->span.start ? &node->lower : &node->higher;
}

size_t span_tree_bytes(const struct span_tree *tree, size_t more) {
    return (tree->used + more) * sizeof(struct node);
}

void insert_span(struct span_tree *tree, struct span span) {
    const uint32_t number = tree->first_free ? tree->first_free : ++tree->used;
    struct node *node = node_at(tree, number);
    if (tree->first_free)
        tree->first_free = node->lower;
    node->span = span;

    const uint64_t priority = priority_of(node);
    uint32_t *link = &tree->root;
    while (*link && priority_of(node_at(tree, *link)) > priority)
        link = child_toward(node_at(tree, *link), span.start);

    /* What hung there is split between the new node's two sides. */
    uint32_t *lower = &node->lower, *higher = &node->higher;
    for (uint32_t rest = *link; rest;) {
        struct node *next = node_at(tree, rest);
        uint32_t **side = next->span.start < span.start ? &lower : &higher;
        **side = rest;
        *side = child_toward(next, span.start);
        rest = **side;
    }
    *lower = *higher = 0;
    *link = number;
}

void remove_span(struct span_tree *tree, uint64_t start) {
    uint32_t *link = &tree->root;
    while (node_at(tree, *link)->span.start != start)
        link = child_toward(node_at(tree, *link), start);
    struct node *node = node_at(tree, *link);
    uint32_t lower = node->lower, higher = node->higher;
    node->lower = tree->first_free;
    tree->first_free = *link;

    while (lower && higher) {
        uint32_t *first = priority_of(node_at(tree, lower)) > priority_of(node_at(tree, higher))
                              ? &lower
                              : &higher;
        *link = *first;
        link = child_toward(node_at(tree, *first), start);
        *first = *link;
    }
    *link = lower | higher;
}

void clear_spans(struct span_tree *tree) {
    tree->root = tree->first_free = tree->used = 0;
}

const struct span *find_span(const struct span_tree *tree, uint64_t start, uint64_t end) {
    const struct span *last = NULL;
    for (uint32_t number = start < end ? tree->root : 0; number;) {
        const struct node *node = node_at(tree, number);
        const int is_below = node->span.start < end;
        last = is_below ? &node->span : last;
        number = is_below ? node->higher : node->lower;
    }
    return last && start < last->end ? last : NULL;
}
