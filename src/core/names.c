#include "core/names.h"

#include <string.h>

#include "base/error.h"

enum { FEWEST_CELLS = 16 };

uint64_t hash_name(const char *name) {
    uint64_t hash = 0xcbf29ce484222325U;
    for (; *name; name++)
        hash = (hash ^ (unsigned char)*name) * 0x100000001b3U;
    return hash;
}

static size_t cell_count(const struct name_index *index) {
    return index->storage.bytes / sizeof(int32_t);
}

/* The cell that holds the name, or an empty one. A name that is new may also take the cell of a
 * removed tensor, or each return of one name would make its search longer. */
static int32_t *cell_for(const struct name_index *index, const struct tensor_table *all,
                         const char *name, bool is_new) {
    int32_t *cells = index->storage.memory;
    const uint64_t hash = hash_name(name);
    for (size_t probe = (size_t)(hash ^ hash >> 32);; probe++) {
        int32_t *cell = &cells[probe & (cell_count(index) - 1)];
        if (*cell == 0)
            return cell;
        const char *held = all->host_tensors[*cell - 1].name;
        if (is_new ? !held : held && strcmp(held, name) == 0)
            return cell;
    }
}

int32_t names_find(const struct name_index *index, const struct tensor_table *all,
                   const char *name) {
    return index->used ? *cell_for(index, all, name, false) - 1 : -1;
}

void names_insert(struct name_index *index, const struct tensor_table *all, int32_t id) {
    if (!all->host_tensors[id].name)
        return;
    int32_t *cell = cell_for(index, all, all->host_tensors[id].name, true);
    index->used += *cell == 0;
    *cell = id + 1;
}

optim_status names_reserve(struct name_index *index, struct heap *heap,
                           const struct tensor_table *all) {
    if (2 * (index->used + 1) <= cell_count(index))
        return OPTIM_OK;
    struct name_index larger = {0};
    const size_t cells = cell_count(index) ? 2 * cell_count(index) : FEWEST_CELLS;
    TRY(heap_allocate(heap, ON_HOST, cells * sizeof(int32_t), &larger.storage));
    for (int32_t id = 0; id < all->count; id++)
        names_insert(&larger, all, id);
    heap_release(heap, ON_HOST, &index->storage);
    *index = larger;
    return OPTIM_OK;
}
