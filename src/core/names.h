/* A hash table from the names of a plan's tensors to their ids. */
#ifndef CORE_NAMES_H
#define CORE_NAMES_H

#include "core/host_tensor.h"

struct name_index {
    struct allocation storage; /* id + 1 in each cell, or 0; never more than half full */
    size_t used; /* a removed tensor keeps its cell until it is taken or the table grows */
};

/* FNV-1a. It must never change, since it is the default key of the rounding noise. */
uint64_t hash_name(const char *name);

/* The id, or -1. */
int32_t names_find(const struct name_index *index, const struct tensor_table *all,
                   const char *name);

/* Makes room for one more, so that names_insert cannot fail. */
optim_status names_reserve(struct name_index *index, struct heap *heap,
                           const struct tensor_table *all);
void names_insert(struct name_index *index, const struct tensor_table *all, int32_t id);

#endif
