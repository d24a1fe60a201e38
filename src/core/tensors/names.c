#include "core/tensors/names.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"

enum { FEWEST_CELLS = 16 };

uint64_t hash_name(const char *name) {
    uint64_t hash = 0xcbf29ce484222325U;
    for (; *name; name++)
        hash = (hash ^ (unsigned char)*name) * 0x100000001b3U;
    return hash;
}

/* The cell that holds the name, or an empty one. A name that is new may also take the cell of a
 * removed tensor, or each return of one name would make its search longer. */
static int32_t *cell_for(const struct name_index *index, const struct tensor_table *all,
                         const char *name, bool is_new) {
    int32_t *cells = index->storage.memory;
    const uint64_t hash = hash_name(name);
    for (size_t probe = (size_t)(hash ^ hash >> 32);; probe++) {
        int32_t *cell = &cells[probe & (index->cells - 1)];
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

void names_insert(struct name_index *index, const struct tensor_table *all, int32_t slot) {
    if (!all->host_tensors[slot].name)
        return;
    int32_t *cell = cell_for(index, all, all->host_tensors[slot].name, true);
    index->used += *cell == 0;
    *cell = slot + 1;
}

static void fill_cells(struct name_index *index, const struct tensor_table *all) {
    memset(index->storage.memory, 0, index->cells * sizeof(int32_t));
    index->used = 0;
    FOR_EACH_IN_TABLE (all, slot)
        names_insert(index, all, slot);
}

optim_status names_reserve(struct name_index *index, struct heap *heap,
                           const struct tensor_table *all) {
    if (2 * (index->used + 1) <= index->cells)
        return OPTIM_OK;
    const size_t cells = index->cells ? 2 * index->cells : FEWEST_CELLS;
    TRY(heap_grow(heap, cells * sizeof(int32_t), &index->storage));
    index->cells = cells;
    fill_cells(index, all);
    return OPTIM_OK;
}

void names_rebuild(struct name_index *index, const struct tensor_table *all) {
    while (index->cells > FEWEST_CELLS && index->cells / 8 > (size_t)all->count)
        index->cells /= 2;
    if (index->cells)
        fill_cells(index, all);
}

struct tensor_label label_tensor(int64_t id, const char *name) {
    const struct quoted quoted = name ? quote(name) : (struct quoted){""};
    struct tensor_label label;
    (void)snprintf(label.text, sizeof label.text, "tensor %" PRId64 "%s%s", id, name ? " " : "",
                   quoted.text);
    return label;
}
