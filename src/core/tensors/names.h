/* A hash table from the names of an optimizer's tensors to their slots. */
#ifndef CORE_TENSORS_NAMES_H
#define CORE_TENSORS_NAMES_H

#include "core/tensors/host_tensor.h"

struct name_index {
    struct allocation storage; /* slot + 1 in each cell, or 0 */
    size_t cells;              /* a power of two, and never more than half are used */
    size_t used; /* a removed tensor keeps its cell until it is taken or the table is rebuilt */
};

/* FNV-1a. It must never change, since it is the default key of the rounding noise. */
uint64_t hash_name(const char *name);

/* The slot, or -1. */
int32_t names_find(const struct name_index *index, const struct tensor_table *all,
                   const char *name);

/* Makes room for one more, so that names_insert cannot fail. */
optim_status names_reserve(struct name_index *index, struct heap *heap,
                           const struct tensor_table *all);
void names_insert(struct name_index *index, const struct tensor_table *all, int32_t slot);

/* After slots have changed. It takes the time of the tensors that there are now. */
void names_rebuild(struct name_index *index, const struct tensor_table *all);

#endif
