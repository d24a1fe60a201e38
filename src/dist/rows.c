#include "dist/rows.h"

#include <string.h>

#include "core/check.h"
#include "dist/weights.h"

/* Distinct rows that one rank has of one table. */
struct tally {
    int64_t for_receiver, in_all;
};

struct row_list {
    int64_t *rows;
    char *values;
};

/* One sparse tensor during a call. */
struct table {
    const struct sparse_item *own;
    int64_t distinct, arriving;
    int64_t most_updated; /* on all ranks */

    /* These last for the call. Rows count from the start of the shard. */
    struct row_list averaged;
    int64_t averaged_count;
    struct keyed *sort_scratch;

    /* These share their memory with those of the other tables. */
    struct row_list outgoing, incoming, updated;
    const char **addends;
    int64_t *addend_starts;
    struct chunk_sum *chunk_sums;
};

struct tables {
    struct table *of;
    struct tally *sent, *received; /* by rank, and then by table */
    int32_t count;
    size_t bytes;
};

static struct tables tables_in(const struct plan *plan, char *memory) {
    struct carver carver = {.memory = memory};
    struct tables tables = {.count = plan->work.sparse_count};
    const int64_t tallies = (int64_t)tables.count * plan->team.size;
    tables.of = carve(&carver, tables.count, sizeof *tables.of);
    tables.sent = carve(&carver, tallies, sizeof *tables.sent);
    tables.received = carve(&carver, tallies, sizeof *tables.received);
    tables.bytes = carver.used;
    return tables;
}

static struct tables tables_of(const struct sharder *sharder) {
    return tables_in(sharder->plan, sharder->table_scratch.memory);
}

static const struct slot *slot_of(const struct sharder *sharder, const struct table *table) {
    return &sharder->plan->engine.slots[table->own->slot];
}

static int64_t first_row(const struct plan *plan, int32_t id, int32_t rank) {
    return shard_of(plan, id, rank).first / plan->engine.slots[id].row_width;
}

static size_t weight_row_bytes(const struct slot *slot) {
    return (size_t)(slot->row_width * element_bytes(slot->layout, WEIGHTS));
}

optim_status sort_own_rows(struct sharder *sharder) {
    struct plan *plan = sharder->plan;
    for (int32_t i = 0; i < plan->work.sparse_count; i++) {
        struct sparse_item *own = &plan->work.sparse[i];
        empty_view(&sharder->view, NULL);
        TRY(blame(view_rows(&sharder->view, whole_slot(plan, own->slot), own), own->slot,
                  plan->records[own->slot].name));
    }
    return heap_reserve_on_device(&plan->engine.heap, tables_in(plan, NULL).bytes,
                                  &sharder->table_scratch);
}

static void tally_table(const struct plan *plan, const struct tables *tables, int32_t index) {
    const struct sparse_item *own = &plan->work.sparse[index];
    const int64_t width = plan->engine.slots[own->slot].row_width;
    int64_t entry = 0, distinct = 0;
    for (int64_t rank = 0; rank < plan->team.size; rank++) {
        const struct shard shard = shard_of(plan, own->slot, (int32_t)rank);
        const uint64_t end = (uint64_t)((shard.first + shard.count) / width);
        const int64_t before = distinct;
        for (; entry < own->count && own->sorted[entry].key < end; entry++)
            distinct += leads_row(own, entry);
        tables->sent[rank * tables->count + index].for_receiver = distinct - before;
    }
    for (int64_t rank = 0; rank < plan->team.size; rank++)
        tables->sent[rank * tables->count + index].in_all = distinct;
    tables->of[index] = (struct table){.own = own, .distinct = distinct};
}

static void add_up_tallies(const struct plan *plan, const struct tables *tables, int32_t index) {
    struct table *table = &tables->of[index];
    const struct slot whole = whole_slot(plan, table->own->slot);
    int64_t listed = 0;
    for (int64_t rank = 0; rank < plan->team.size; rank++) {
        table->arriving += tables->received[rank * tables->count + index].for_receiver;
        listed += tables->received[rank * tables->count + index].in_all;
    }
    table->most_updated = is_lazy(&whole) ? lesser(listed, row_count_of(&whole)) : 0;
}

static struct row_list carve_rows(struct carver *carver, int64_t count, size_t row_bytes) {
    int64_t *rows = carve(carver, count, sizeof *rows);
    return (struct row_list){rows, carve(carver, count, row_bytes)};
}

/* Returns where it ends. */
static size_t lay_out_shared(struct table *table, const struct slot *slot, struct carver carver) {
    const int64_t most = table->own->count > table->arriving ? table->own->count : table->arriving;
    table->outgoing = carve_rows(&carver, table->distinct, averaged_bytes(slot, slot->row_width));
    table->incoming = carve_rows(&carver, table->arriving, averaged_bytes(slot, slot->row_width));
    table->updated = carve_rows(&carver, table->most_updated, weight_row_bytes(slot));
    table->addends = carve(&carver, most, sizeof *table->addends);
    table->addend_starts = carve(&carver, most + 1, sizeof *table->addend_starts);
    table->chunk_sums =
        carve(&carver, chunks_in(table->arriving * slot->row_width), sizeof *table->chunk_sums);
    return carver.used;
}

static size_t lay_out(const struct sharder *sharder, const struct tables *tables, char *memory) {
    struct carver carver = {.memory = memory};
    size_t bytes = 0;
    for (struct table *table = tables->of; table < tables->of + tables->count; table++) {
        const struct slot *slot = slot_of(sharder, table);
        table->averaged =
            carve_rows(&carver, table->arriving, averaged_bytes(slot, slot->row_width));
        table->sort_scratch = carve(&carver, 2 * table->arriving, sizeof *table->sort_scratch);
    }
    for (struct table *table = tables->of; table < tables->of + tables->count; table++) {
        const size_t end = lay_out_shared(table, slot_of(sharder, table), carver);
        bytes = end > bytes ? end : bytes;
    }
    return bytes;
}

optim_status reserve_rows(struct sharder *sharder) {
    struct plan *plan = sharder->plan;
    const struct tables tables = tables_of(sharder);
    const size_t tally_bytes = (size_t)tables.count * sizeof(struct tally);
    if (tables.count == 0)
        return OPTIM_OK;
    for (int32_t i = 0; i < tables.count; i++)
        tally_table(plan, &tables, i);
    TRY(deal_runs(&sharder->link, (struct runs){tables.sent, NULL, tally_bytes},
                  (struct runs){tables.received, NULL, tally_bytes}));
    for (int32_t i = 0; i < tables.count; i++)
        add_up_tallies(plan, &tables, i);
    TRY(agree(plan, heap_reserve_on_device(&plan->engine.heap, lay_out(sharder, &tables, NULL),
                                           &sharder->row_scratch)));
    lay_out(sharder, &tables, sharder->row_scratch.memory);
    return OPTIM_OK;
}

/* Sums the entries of each row in their order, and returns the number of rows. */
static int64_t merge(const struct plan *plan, const struct table *table,
                     const struct sparse_item *entries, const struct slot *slot, int32_t divisor,
                     struct row_list merged) {
    int64_t count = 0;
    for (int64_t entry = 0; entry < entries->count; entry++) {
        table->addends[entry] = values_of(entries, slot, entry, 0);
        if (leads_row(entries, entry)) {
            merged.rows[count] = (int64_t)entries->sorted[entry].key;
            table->addend_starts[count++] = entry;
        }
    }
    table->addend_starts[count] = entries->count;
    average(plan, (struct averages){.values = merged.values,
                                    .grads = table->addends,
                                    .starts = table->addend_starts,
                                    .count = count,
                                    .width = slot->row_width,
                                    .dtype = slot->layout.grad,
                                    .divisor = divisor});
    return count;
}

static void starts_from(const struct tally *tallies, int64_t stride, int32_t ranks,
                        int64_t *starts) {
    starts[0] = 0;
    for (int64_t rank = 0; rank < ranks; rank++)
        starts[rank + 1] = starts[rank] + tallies[rank * stride].for_receiver;
}

static optim_status view_list(struct sharder *sharder, const struct table *table,
                              struct row_list list, int64_t count) {
    struct sparse_item item = {.indices = list.rows,
                               .values = list.values,
                               .scratch = table->sort_scratch,
                               .count = count};
    empty_view(&sharder->view, table->chunk_sums);
    return view_rows(&sharder->view, averaged_slot(*slot_of(sharder, table)), &item);
}

static optim_status average_table(struct sharder *sharder, const struct tables *tables,
                                  int32_t index) {
    const struct plan *plan = sharder->plan;
    struct table *table = &tables->of[index];
    const struct slot *slot = slot_of(sharder, table);
    const size_t row_bytes = averaged_bytes(slot, slot->row_width);
    int64_t *out = sharder->starts, *in = sharder->other_starts;
    merge(plan, table, table->own, slot, 1, table->outgoing);
    starts_from(tables->sent + index, tables->count, plan->team.size, out);
    starts_from(tables->received + index, tables->count, plan->team.size, in);
    TRY(deal_runs(&sharder->link, (struct runs){table->outgoing.rows, out, sizeof(int64_t)},
                  (struct runs){table->incoming.rows, in, sizeof(int64_t)}));
    TRY(deal_runs(&sharder->link, (struct runs){table->outgoing.values, out, row_bytes},
                  (struct runs){table->incoming.values, in, row_bytes}));

    const int64_t first = first_row(plan, table->own->slot, plan->team.rank);
    for (int64_t i = 0; i < table->arriving; i++)
        table->incoming.rows[i] -= first;
    /* The sort is stable, so each row's entries stay in rank order. */
    TRY(view_list(sharder, table, table->incoming, table->arriving));
    table->averaged_count = merge(plan, table, &sharder->view.sparse, &sharder->view.slots[0],
                                  plan->team.size, table->averaged);
    return OPTIM_OK;
}

optim_status average_rows(struct sharder *sharder) {
    const struct tables tables = tables_of(sharder);
    for (int32_t i = 0; i < tables.count; i++)
        TRY(average_table(sharder, &tables, i));
    return OPTIM_OK;
}

optim_status measure_rows(struct sharder *sharder, optim_measurement *sum) {
    const struct tables tables = tables_of(sharder);
    for (int32_t i = 0; i < tables.count; i++) {
        TRY(view_list(sharder, &tables.of[i], tables.of[i].averaged, tables.of[i].averaged_count));
        TRY(measure_view(&sharder->view, sum));
    }
    return OPTIM_OK;
}

static optim_status gather_updated_rows(struct sharder *sharder, const struct table *table) {
    struct link *link = &sharder->link;
    const int32_t id = table->own->slot;
    const size_t row_bytes = weight_row_bytes(slot_of(sharder, table));
    const struct row_list updated = table->updated;
    char *weights = sharder->plan->records[id].whole.weights;
    int64_t *starts = sharder->starts;
    starts[0] = 0;
    starts[link->rank + 1] = table->averaged_count;
    TRY(gather_runs(link, (struct runs){starts + 1, NULL, sizeof *starts}));
    for (int32_t rank = 0; rank < link->size; rank++)
        starts[rank + 1] += starts[rank];

    const int64_t first = first_row(sharder->plan, id, link->rank);
    const int64_t own_start = starts[link->rank], own_end = starts[link->rank + 1];
    for (int64_t i = own_start; i < own_end; i++) {
        updated.rows[i] = first + table->averaged.rows[i - own_start];
        memcpy(updated.values + (size_t)i * row_bytes,
               weights + (size_t)updated.rows[i] * row_bytes, row_bytes);
    }
    TRY(gather_runs(link, (struct runs){updated.rows, starts, sizeof *updated.rows}));
    TRY(gather_runs(link, (struct runs){updated.values, starts, row_bytes}));
    for (int64_t i = 0; i < starts[link->size]; i++)
        if (i < own_start || i >= own_end)
            memcpy(weights + (size_t)updated.rows[i] * row_bytes,
                   updated.values + (size_t)i * row_bytes, row_bytes);
    return OPTIM_OK;
}

optim_status update_rows(struct sharder *sharder, const optim_measurement *measurement) {
    const struct tables tables = tables_of(sharder);
    for (int32_t i = 0; i < tables.count; i++) {
        const struct table *table = &tables.of[i];
        TRY(view_list(sharder, table, table->averaged, table->averaged_count));
        TRY(apply_view(&sharder->view, measurement));
        TRY(is_lazy(slot_of(sharder, table)) ? gather_updated_rows(sharder, table)
                                             : gather_tensor(sharder, table->own->slot));
    }
    return OPTIM_OK;
}
