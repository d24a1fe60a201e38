/* Sharing the sparse items of a step among threads. */
#ifndef CPU_TABLES_H
#define CPU_TABLES_H

#include "cpu/coefficient_cache.h"

struct table_visitor {
    /* The cost of a visit, as so many dense elements. */
    int64_t (*cost)(const struct backend_view *view, const struct sparse_item *item);
    /* The small tables of a thread share a cache. A large one gets NULL. */
    void (*visit)(const struct backend_view *view, struct sparse_item *item, int32_t task_count,
                  struct coefficient_cache *cache);
};

/* Visits each item once. A large one gets several tasks. The small ones get one each, and are dealt
 * out among the threads, so that a model with many tables does not step them one by one. */
void visit_tables(const struct backend_view *view, const struct work_list *work,
                  struct table_visitor visitor);

#endif
